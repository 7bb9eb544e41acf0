"""Proves the fixes of known defects on a copy of their package."""
