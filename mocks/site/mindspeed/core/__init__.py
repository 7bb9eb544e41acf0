"""Only what verl imports."""
