"""Shows that the checks notice faults, by making them in copies of the subjects.

trials.py tries a fault. The faults come from planted.py, regressions.py and mutants.py.
"""
