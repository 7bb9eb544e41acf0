"""Before anything runs across them, the nodes must be there and be alike."""

from collections import defaultdict

import pytest

from ascend_hil.checks import HilError

pytestmark = pytest.mark.level("quick")

FACTS = {
    "generation": lambda member: member.node.generation.upper(),
    "driver": lambda member: member.node.driver_version,
    "cann": lambda member: member.node.cann_version,
    "torch_npu": lambda member: member.node.torch_npu_version,
}


def assert_alike(members, what, fact):
    __tracebackhide__ = True
    having = defaultdict(list)
    for member in members:
        having[fact(member)].append(member.name)
    listing = "; ".join(f"{value} on {', '.join(names)}" for value, names in having.items())
    assert len(having) == 1, f"the nodes differ in {what}: {listing}"


def release_of(member, package):
    for subject in member.subjects:
        if subject.name == package:
            sources = subject.digest and f"sources {subject.digest[:12]}"
            return " ".join(filter(None, [subject.version, subject.commit, sources]))
    return "absent"


def test_every_node_answers(cluster):
    """The cluster has two or more nodes with NPUs, and none is dead or unreadable."""
    if cluster.absent:
        raise HilError("; ".join(cluster.absent), "Restart Ray there, and run `ascend-hil doctor`.")
    if len(cluster.members) < 2:
        raise HilError(f"only {cluster.members[0].name} has NPU resources", "Start Ray on another node that has them.")


@pytest.mark.parametrize("what", FACTS)
def test_nodes_are_alike(members, what):
    """All nodes have the same generation, driver, CANN and torch_npu."""
    assert_alike(members, what, FACTS[what])


def test_nodes_have_one_stack(members):
    """Every subject has the same version and sources on all nodes."""
    for package in sorted({subject.name for member in members for subject in member.subjects}):
        assert_alike(members, package, lambda member, package=package: release_of(member, package))
