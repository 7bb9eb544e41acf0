"""The fixes of known defects, and the tool that proves them."""

import ast
from dataclasses import replace

import pytest

from ascend_hil.defects import KnownDefect, load_defects
from ascend_hil.defects.fixes import Fix, Replacement, fixed_texts
from ascend_hil.errors import HilError
from ascend_hil.paths import root
from ascend_hil.record.model import Check, Outcome
from ascend_hil.subjects.provenance import describe
from tools.copies import copy_with, installed_file
from tools.fixes import complaints, needs_a_fix, texts_with_fixes

DEFECTS = load_defects(root() / "suites")
FIXED = [defect for defect in DEFECTS if defect.fix]
OWN_CHECK = "suites/fsdp/test_a.py::test_own[a5]"
SAMPLE = KnownDefect("verl-a", "A", "silent", True, ("fsdp/test_a.py::test_own[*",), fix=Fix("verl 1", ()))


@pytest.fixture
def fitting():
    verl = describe("verl", [])
    found = [defect for defect in FIXED if verl and defect.fix.made_for == f"verl {verl.version}"]
    return found or pytest.skip("no fix was made for the installed verl")


def check(outcome, id=OWN_CHECK, **more):
    return Check(id, "", "", "a5", "fsdp", "standard", outcome=outcome, **more)


def test_every_open_silent_defect_of_verl_has_a_fix():
    assert [defect.id for defect in DEFECTS if needs_a_fix(defect) and not defect.fix] == []


def test_every_open_defect_states_its_harm():
    assert [defect.id for defect in DEFECTS if defect.open and not defect.harm] == []


def test_each_fix_fits_the_installed_verl_alone(fitting):
    for defect in fitting:
        for file, text in texts_with_fixes([defect]).items():
            assert text != installed_file(file).read_text(), defect.id
            assert not file.endswith(".py") or ast.parse(text)


def test_all_fixes_fit_together_in_either_order(fitting):
    forwards, backwards = texts_with_fixes(fitting), texts_with_fixes(reversed(fitting))
    for file, text in forwards.items():
        assert sorted(text.splitlines()) == sorted(backwards[file].splitlines())
        assert not file.endswith(".py") or ast.parse(text)


def test_a_copy_gets_the_fixes_and_the_installed_package_none(fitting, tmp_path):
    texts = texts_with_fixes(fitting)
    before = {file: installed_file(file).read_text() for file in texts}
    copy_with(texts, tmp_path)
    assert {file: (tmp_path / file).read_text() for file in texts} == texts
    assert {file: installed_file(file).read_text() for file in texts} == before


@pytest.mark.parametrize("text", ["b = 1\n", "a = 1\na = 1\n"], ids=["absent", "twice"])
def test_a_fix_that_does_not_fit_names_its_release(text):
    with pytest.raises(HilError, match=r"made for verl 0\.9\.1.*verl/a\.py"):
        fixed_texts([Fix("verl 0.9.1", (Replacement("verl/a.py", "a = 1\n", "a = 2\n"),))], lambda file: text)


def test_a_fix_holds_if_its_check_passes_beside_other_defects():
    other = check(Outcome.KNOWN_DEFECT, "suites/fsdp/test_a.py::test_other[a5]", defect="torch-b")
    assert not list(complaints([check(Outcome.PASSED), other], [SAMPLE]))


@pytest.mark.parametrize(
    ("checks", "defect", "complaint"),
    [
        ([check(Outcome.PASSED), check(Outcome.FAILED, "suites/x.py::test_b[a5]")], SAMPLE, "test_b[a5]: failed"),
        ([check(Outcome.PASSED), check(Outcome.KNOWN_DEFECT, defect="verl-a")], SAMPLE, "verl-a still shows"),
        ([check(Outcome.KNOWN_DEFECT, defect="verl-a")], replace(SAMPLE, fix=None), "has no fix"),
        ([check(Outcome.KNOWN_DEFECT, defect="verl-b")], SAMPLE, "verl-a is not proved fixed"),
        ([check(Outcome.NOT_COVERED)], SAMPLE, "is not_covered"),
        ([], SAMPLE, "no check ran"),
    ],
    ids=["another-fails", "still-shows", "no-fix", "hides-another", "not-covered", "none-ran"],
)
def test_anything_less_is_a_complaint(checks, defect, complaint):
    [found] = complaints(checks, [defect])
    assert complaint in found
