"""A few training steps on either engine, the reference for them, and the comparison."""
