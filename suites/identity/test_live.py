"""verl's answers on this very node, against what the harness probed."""

import pytest

from ascend_hil.checks import RankModule

pytestmark = pytest.mark.level("quick")
verl = RankModule("suites.identity.questions")


def test_generation_of_this_node(node, ranks):
    """On a device of this node, verl names the generation that the vendor's table gives its chip."""
    assert ranks.run(verl.generation) == [node.generation.upper()]


def test_versions_of_this_node(node, ranks):
    """On a device of this node, verl reads the driver and CANN versions that the probe found."""
    assert ranks.run(verl.versions) == [(node.driver_version.lower(), node.cann_version.lower())]
