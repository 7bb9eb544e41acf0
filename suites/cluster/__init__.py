"""Several nodes on Ray work together."""
