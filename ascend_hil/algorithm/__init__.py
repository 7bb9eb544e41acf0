"""Reference formulas: advantages, losses, rollout correction and fused operators."""
