"""What a path needs of the node, or of the environment."""

from pathlib import Path

import pytest

from ascend_hil.checks import Cause, Excuse, Subjects, Unmet
from ascend_hil.node.model import Node
from ascend_hil.node.versions import ipc_expected
from ascend_hil.subjects.requirements import require_mooncake, require_mooncake_for_ascend, require_slime


@pytest.fixture
def has_ipc(node: Node) -> bool:
    return ipc_expected(node.generation, node.driver_version, node.cann_version)


@pytest.fixture
def with_ipc(has_ipc: bool) -> None:
    if not has_ipc:
        raise Unmet(
            "this driver and CANN have no IPC",
            "Move to driver 25.3.RC1 and CANN 8.3.RC1, or later.",
            Excuse(Cause.NODE_LACKS_FEATURE, feature="ipc"),
        )


@pytest.fixture
def mooncake(subject: Subjects) -> Path:
    return require_mooncake(subject)


@pytest.fixture
def mooncake_for_ascend(subject: Subjects, node: Node) -> None:
    require_mooncake_for_ascend(subject, node)


@pytest.fixture
def slime_checkout(subject: Subjects) -> Path:
    return require_slime(subject)
