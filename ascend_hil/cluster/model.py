"""Moved to `ascend_hil.lab.cluster.model`."""

from ascend_hil.lab.cluster.model import Member, Survey

__all__ = ["Member", "Survey"]
