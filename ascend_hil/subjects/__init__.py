"""The upstream code under test: where it comes from, and how its releases differ."""
