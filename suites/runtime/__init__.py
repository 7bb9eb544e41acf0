"""The contract between the simulated device and hardware: what the one models, checked on both."""
