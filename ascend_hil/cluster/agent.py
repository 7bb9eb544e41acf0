"""Moved to `ascend_hil.lab.cluster.agent`."""

from ascend_hil.lab.cluster.agent import Agent

__all__ = ["Agent"]
