"""Moved to `ascend_hil.report.pack`."""

from ascend_hil.report.pack import MAX_LOG_BYTES, Packed, pack_run

__all__ = ["MAX_LOG_BYTES", "Packed", "pack_run"]
