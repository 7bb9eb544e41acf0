"""verl's Megatron engine."""
