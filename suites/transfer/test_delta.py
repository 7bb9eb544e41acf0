"""The diff and the checksum of verl's delta weight sync."""

import pytest

from ascend_hil.checks import expect
from ascend_hil.integrity import assert_intact
from suites.transfer.launches import engines


def test_verl_delta_is_exact_for_every_bit_pattern(ranks):
    """A delta holds exactly the elements whose bits changed, the sign of a zero or of a NaN included."""
    ((findings, changed, sent),) = ranks.run(engines.patch_every_pattern)
    assert_intact(findings)
    assert sent == changed


@pytest.mark.parametrize(
    "damage",
    ["a-bit-of-a-value", "a-bit-of-a-position", "the-same-bit-twice", "reordered-values", "reordered-positions"],
)
def test_verl_delta_checksum_notices(ranks, damage):
    """The checksum of a delta changes when the delta is damaged, and only then."""
    (noticed,) = ranks.run(engines.checksum_notices, shared=True)
    assert not noticed["undamaged"]
    missed = sorted(name for name in noticed.keys() - {"undamaged"} if not noticed[name])
    expect(noticed[damage], f"the checksum stays the same after: {', '.join(missed)}", missed=missed)
