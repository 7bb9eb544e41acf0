"""Moved to `ascend_hil.lab.cluster`."""
