"""Moved to `ascend_hil.text`."""

from ascend_hil.text import columns, count, figure, is_web_link, moment, one_line, printable, some

__all__ = ["columns", "count", "figure", "is_web_link", "moment", "one_line", "printable", "some"]
