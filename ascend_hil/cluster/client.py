"""Moved to `ascend_hil.lab.cluster.client`."""

from ascend_hil.lab.cluster.client import Cluster, require_reachable

__all__ = ["Cluster", "require_reachable"]
