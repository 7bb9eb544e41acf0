import dataclasses

import pytest
from planted_project import Pytest

from ascend_hil.defects import KnownDefect, identify, load_defects
from ascend_hil.errors import HilError
from ascend_hil.record.model import Subject

CHECK = "suites/fsdp/test_x.py::test_y[a5-packed]"
DEFECT = KnownDefect(
    id="positions",
    title="wrong positions",
    severity="silent",
    open=False,
    checks=("fsdp/test_x.py::test_y[*-packed]",),
    signature="three rows",
    affects=({"transformers": "<=5.3.0"},),
    workaround="Pad.",
    fixed_in="5.4.0",
    absent_from_commits=("cc7ab9be",),
)


def transformers(version, commit=None):
    return [Subject("transformers", version, "somewhere", commit)]


@pytest.mark.parametrize(
    ("subjects", "present"),
    [
        (transformers("5.3.0"), True),
        (transformers("5.4.0"), False),
        (transformers("5.3.0.dev0", "cc7ab9be508c"), False),
        (transformers("5.3.0.dev0", "0123abcd"), None),
        (transformers(None), None),
        (transformers("main"), None),
        ([], None),
    ],
)
def test_a_commit_outranks_a_version_and_unknown_stays_unknown(subjects, present):
    assert DEFECT.present_in(subjects) is present
    assert (identify([DEFECT], CHECK, ["got three rows"], subjects) is DEFECT) == (present is not False)


def test_brackets_in_an_id_are_plain_text():
    assert DEFECT.shows_in(CHECK)
    assert not DEFECT.shows_in("suites/fsdp/test_x.py::test_yp")


def test_a_mended_defect_outranks_an_open_one_that_looks_the_same():
    twin = dataclasses.replace(DEFECT, id="twin", open=True)
    assert identify([twin, DEFECT], CHECK, ["three rows"], transformers("5.3.0")) is DEFECT


def test_a_signature_that_matches_everything_is_refused(tmp_path):
    (tmp_path / "known_defects.toml").write_text(
        '[[defect]]\nid="x"\ntitle="x"\nseverity="crash"\nopen=true\nchecks=[]\nsignature=".*"\naffects=[]\nworkaround=""'
    )
    with pytest.raises(HilError, match="matches any failure"):
        load_defects(tmp_path)


@pytest.mark.parametrize(("selection", "told"), [("test_defect", True), ("test_defect and open", False)])
def test_mended_defects_that_the_selection_will_show_are_counted_first(project, selection, told):
    output = Pytest(project, "-m", "a5", "-k", selection, "--preview").finish().output
    assert ("this stack has 1 defect that upstream has mended, so up to 1 check will fail by design" in output) == told
    assert ("verl 2.0" in output) == told
