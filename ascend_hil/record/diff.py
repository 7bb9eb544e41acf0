"""Moved to `ascend_hil.report.diff`."""

from ascend_hil.report.diff import Change, Diff, diff_runs

__all__ = ["Change", "Diff", "diff_runs"]
