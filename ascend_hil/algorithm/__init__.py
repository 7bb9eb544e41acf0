"""Reference formulas for advantages, losses and rollout corrections."""
