"""slime's advantages and losses: the cases, the formulas, and the ranks that ask slime."""
