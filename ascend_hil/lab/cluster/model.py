"""A cluster's nodes, as surveyed."""

from dataclasses import dataclass

from ascend_hil.node.model import Node
from ascend_hil.record.model import Subject


@dataclass(frozen=True)
class Member:
    ray_id: str
    name: str
    devices: int  # its NPU resources
    node: Node
    subjects: tuple[Subject, ...]
    removed_variables: tuple[str, ...] = ()  # what its raylet has, and its ranks do not get


@dataclass(frozen=True)
class Survey:
    members: tuple[Member, ...]  # the first is the node that pytest runs on, if that has NPUs
    absent: tuple[str, ...]  # each node that is dead or cannot be probed, with the reason
