"""Seeded, mechanical faults in the upstream files that the suites claim to cover."""
