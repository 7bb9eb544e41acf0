"""Runs the scripts that show known defects without ascend-hil."""
