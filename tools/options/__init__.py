"""Holds the table of options to the installed verl and to the cases of the checks."""
