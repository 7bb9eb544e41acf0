"""Moved to `ascend_hil.lab.cluster.driver`."""

from ascend_hil.lab.cluster.driver import attach, run, survey

__all__ = ["attach", "run", "survey"]
