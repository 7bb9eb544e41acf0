"""Giving a launch its devices: the mask, and ports that belong to those devices."""

import dataclasses
import os
from collections.abc import Mapping, Sequence

from ascend_hil.lab.fork_servers import stand_in_folders
from ascend_hil.node.mask import MASK_VARIABLE
from ascend_hil.node.model import Device, Node
from ascend_hil.ranks.wire import Launch

_PORTS_PER_DEVICE = 64
_HOST_PORTS, _DEVICE_PORTS = 62000, 64000  # clear of HCCL's defaults and of the ranges in verl's scripts


def placed(launch: Launch, node: Node, devices: Sequence[Device], base: Mapping[str, str]) -> Launch:
    """`base` selects the node, and has the PYTHONPATH of its children."""
    environment = {
        **base,
        MASK_VARIABLE: ",".join(str(device.logical_id) for device in devices),
        **hccl_ports(devices[0].physical_id),
    }
    if len(launch.ranks) == launch.count:  # gloo otherwise resolves the host name, which fails on an air-gapped node
        environment["GLOO_SOCKET_IFNAME"] = "lo"
    if node.simulated:
        environment["PYTHONPATH"] = os.pathsep.join([*stand_in_folders(launch.imports), base["PYTHONPATH"]])
    return dataclasses.replace(launch, environment=environment | launch.environment)


def hccl_ports(physical_id: int) -> dict[str, str]:
    """Ranges that belong to a device, and so to whoever holds its lease. Jobs on the default ports collide."""
    offset = physical_id % 16 * _PORTS_PER_DEVICE

    def span(base: int) -> str:
        return f"{base + offset}-{base + offset + _PORTS_PER_DEVICE - 1}"

    return {"HCCL_HOST_SOCKET_PORT_RANGE": span(_HOST_PORTS), "HCCL_NPU_SOCKET_PORT_RANGE": span(_DEVICE_PORTS)}
