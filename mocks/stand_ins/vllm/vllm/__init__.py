"""Stands in for the vLLM of a vendor image, as far as verl's checkpoint engines use it. It serves no model."""

__version__ = "0.23.0"
