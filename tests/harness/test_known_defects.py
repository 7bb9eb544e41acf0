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


@pytest.mark.parametrize(
    ("prediction", "refusal"),
    [
        ('signature=".*"', "matches any failure"),
        ('signature="("', "not a regular expression"),
        ("", "predict the failure"),
        ('measurements=[{quantity="loss"}]', "'between' is missing"),
        ('measurements=[{quantity="loss", between=[0, inf]}]', "finite"),
        ('exceptions=[{kind="KeyError", origins=["*"]}]', "origins must name"),
        ('weights=[{kind="cast", tensor=["a"]}]', "did you mean 'tensors'"),
    ],
)
def test_an_entry_that_could_excuse_anything_is_refused(tmp_path, prediction, refusal):
    (tmp_path / "known_defects.toml").write_text(
        f'[[defect]]\nid="x"\ntitle="x"\nseverity="crash"\nopen=true\nchecks=[]\naffects=[]\nworkaround=""\n{prediction}'
    )
    with pytest.raises(HilError, match=refusal):
        load_defects(tmp_path)


def test_runxfail_makes_an_open_defect_a_failure(project):
    done = Pytest(project, "-m", "a5", "-k", "test_defect and open and not more", "--runxfail").finish()
    check = done.check("test_defect[a5-open]")
    assert (done.status, check.outcome, check.defect) == (1, "failed", "open-leak")


@pytest.mark.parametrize(("selection", "told"), [("test_defect", True), ("test_defect and open", False)])
def test_mended_defects_that_the_selection_will_show_are_counted_first(project, selection, told):
    output = Pytest(project, "-m", "a5", "-k", selection, "--preview").finish().output
    assert ("this stack has 1 defect that upstream has fixed, so up to 1 check will fail by design" in output) == told
    assert ("verl 2.0" in output) == told
