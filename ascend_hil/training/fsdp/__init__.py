"""verl's FSDP engine."""
