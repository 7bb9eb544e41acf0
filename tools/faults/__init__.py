"""Faults planted in copies of the subjects, to show that the checks notice them."""
