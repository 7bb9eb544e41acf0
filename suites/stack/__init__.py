"""The environment is what its stack promises."""
