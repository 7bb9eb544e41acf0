"""Before anything runs across them, the nodes must be there and be alike."""

from collections import defaultdict

import pytest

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
    told = "; ".join(f"{value} on {', '.join(names)}" for value, names in having.items())
    assert len(having) == 1, f"the nodes differ in {what}: {told}"


def release_of(member, package):
    for subject in member.subjects:
        if subject.name == package:
            return " ".join(filter(None, [subject.version, subject.commit, "(edited)" if subject.dirty else None]))
    return "absent"


def test_every_node_answers(cluster):
    """The cluster has two or more nodes with NPUs, and none is dead or unreadable."""
    assert not cluster.absent, "; ".join(cluster.absent)
    assert len(cluster.members) >= 2, f"only {cluster.members[0].name} has NPU resources"


@pytest.mark.parametrize("what", FACTS)
def test_nodes_are_alike(members, what):
    """All nodes have the same generation, driver, CANN and torch_npu."""
    assert_alike(members, what, FACTS[what])


def test_nodes_have_one_stack(members):
    """Every subject has the same version and commit on all nodes."""
    for package in sorted({subject.name for member in members for subject in member.subjects}):
        assert_alike(members, package, lambda member, package=package: release_of(member, package))
