"""Moved to `ascend_hil.report.redact`."""

from ascend_hil.report.redact import REMOVED, Redactor

__all__ = ["REMOVED", "Redactor"]
