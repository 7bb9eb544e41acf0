"""Ranks on a Ray cluster that somebody else started. pytest talks to a driver, and the driver to an agent per node."""
