"""What verl computes between the rollout and the engines: advantages, losses, corrections and metrics."""
