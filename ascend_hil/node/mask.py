"""ASCEND_RT_VISIBLE_DEVICES, as the runtime reads it."""

import re

MASK_VARIABLE = "ASCEND_RT_VISIBLE_DEVICES"
MOUNT_VARIABLE = "ASCEND_VISIBLE_DEVICES"  # read by the container runtime, and by verl


def visible_logical_ids(value: str | None, count: int) -> tuple[int, ...]:
    """The logical ids that a mask leaves on a node with `count` devices. `None` is an unset variable.

    The runtime never complains. It stops at the first stray character or id out of range, and it drops
    every device when the ids that it did read are not strictly ascending.
    Source: https://github.com/Ascend/pytorch, torch_npu/npu/__init__.py.
    """
    if value is None:
        return tuple(range(count))
    readable = re.split(r"[^0-9,]", value, maxsplit=1)[0]
    ids: list[int] = []
    for word in readable.split(","):
        if not 0 < len(word) < 10 or int(word) >= count:
            break
        ids.append(int(word))
    return tuple(ids) if ids == sorted(set(ids)) else ()
