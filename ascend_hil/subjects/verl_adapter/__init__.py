"""Every difference between verl releases, found by probing for features."""
