"""The lists of planted faults, and `python -m tools.faults` where the only subject is a made-up source folder."""

import sys
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import pytest
from folders import write

from ascend_hil.defects import load_defects
from ascend_hil.errors import HilError
from ascend_hil.paths import root
from ascend_hil.record.model import Check, Divergence, Fault, Outcome, Phase
from ascend_hil.review.tracing import Traced
from ascend_hil.subjects import packages
from ascend_hil.subjects.checkouts import write_manifest
from ascend_hil.subjects.provenance import describe
from tools.copies import copy_with, installed_file, package_of, why_not_covered
from tools.faults import mutants, planted, trials
from tools.faults.__main__ import main
from tools.faults.planted import Planted, load_faults
from tools.runs import PytestResult

FAILED = Check("some_check", "x", "x", "a5", "fsdp", "standard", outcome=Outcome.FAILED, fault=Fault.SUBJECT)
PASSED = replace(FAILED, outcome=Outcome.PASSED, fault=None)
COMMIT = "e" * 40


def fault(id, package, area="transfer", **more):
    return Planted(id, area, f"{package}/ops.py", "1", "2", **more)


@pytest.fixture
def path_entry(tmp_path, monkeypatch):
    """The whole of this interpreter's path: an unpacked archive of MindSpeed, and no other subject."""
    folder = write(
        tmp_path / "source", {"mindspeed/__init__.py": "", "mindspeed/ops.py": "def scale():\n    return 1\n"}
    )
    (folder / "setup.py").write_text('setup(\n  name="mindspeed",\n  version="0.16.0",\n)')
    write_manifest(folder, COMMIT)
    monkeypatch.setattr(packages, "interpreter_path", lambda: [str(folder)])
    return folder


@pytest.fixture
def run(path_entry, monkeypatch, capsys):
    def run(listed, *arguments, results=(FAILED,)):
        """Each run of pytest ends with the next of the `results`, and the last one repeats."""
        waiting = list(results)

        def run_checks(*_, **__):
            check = waiting.pop(0) if len(waiting) > 1 else waiting[0]
            return PytestResult(int(check.outcome is not Outcome.PASSED), "", SimpleNamespace(checks=[check]))

        monkeypatch.setattr(planted, "load_faults", lambda: listed)
        monkeypatch.setattr(trials, "run_checks", run_checks)
        monkeypatch.setattr(sys, "argv", ["faults", *arguments])
        return main(), capsys.readouterr().out.splitlines()

    return run


@cache
def why_a_package_is_not_covered(package, needs):
    return why_not_covered(package.replace(".", "/"), needs)


@pytest.mark.parametrize("fault", load_faults(), ids=lambda fault: fault.id)
def test_fault_still_fits_its_file(fault):
    if reason := why_a_package_is_not_covered(package_of(fault.file), tuple(fault.needs)):
        pytest.skip(reason)
    text = fault.broken_text()
    assert text != installed_file(fault.file).read_text()
    if fault.file.endswith(".py"):
        compile(text, fault.file, "exec")


def test_every_open_defect_has_a_different_fault_in_its_code():
    named = {fault.defect for fault in load_faults() if fault.defect}
    assert named == {defect.id for defect in load_defects(root() / "suites") if defect.open}


def test_a_fault_of_an_absent_subject_is_neither_caught_nor_missed(run):
    assert run([fault("a", "slime"), fault("b", "mindspeed")]) == (
        0,
        [
            "a: not covered: slime is not installed",
            "b: caught: some_check",
            "",
            "| Area | Caught | No effect | Known gap | Missed | Error | Not covered |",
            "| --- | --- | --- | --- | --- | --- | --- |",
            "| transfer | 1 | 0 | 0 | 0 | 0 | 1 |",
            "| all | 1 | 0 | 0 | 0 | 0 | 1 |",
        ],
    )


def test_an_absent_subject_does_not_hide_a_survivor(run):
    code, lines = run([fault("a", "slime"), fault("b", "mindspeed")], results=[PASSED])
    assert code == 1 and "b: MISSED" in lines


@pytest.mark.parametrize("seed", range(3))
def test_a_sample_is_drawn_from_the_faults_that_can_run(run, seed):
    listed = [*(fault(f"absent-{n}", "slime") for n in range(20)), fault("b", "mindspeed"), fault("c", "mindspeed")]
    code, lines = run(listed, "--sample=1", f"--seed={seed}")
    assert (code, lines[-1]) == (0, "| all | 1 | 0 | 0 | 0 | 0 | 20 |")


@pytest.mark.parametrize(
    ("need", "line"),
    [
        ("mindspeed>=0.16", "a: caught: some_check"),
        ("mindspeed>=0.18", "a: not covered: mindspeed is 0.16.0, and not >=0.18"),
        ("mooncake", "a: not covered: mooncake is not installed"),
    ],
)
def test_a_fault_may_need_another_subject_or_release(run, need, line):
    code, lines = run([fault("a", "mindspeed", needs=[need])])
    assert (code, lines[0]) == (0, line)


@pytest.mark.parametrize(("test", "code"), [("test_verl_delta_checksum_notices[a5-reordered-values]", 0), ("x", 1)])
def test_a_fault_in_a_defects_code_must_fail_that_defects_own_check(run, test, code):
    listed = [fault("a", "mindspeed", defect="verl-delta-checksum-is-an-xor")]
    assert run(listed, "defects", results=[replace(FAILED, id=f"suites/transfer/test_delta.py::{test}")])[0] == code


@pytest.mark.parametrize(
    ("outcome", "whose", "seconds_without_the_fault", "expected"),
    [
        (Outcome.FAILED, Fault.SUBJECT, None, "caught"),
        (Outcome.ERROR, Fault.HARNESS, None, "ERROR"),
        (Outcome.CRASHED, Fault.ENVIRONMENT, None, "ERROR"),
        (Outcome.TIMED_OUT, Fault.SUBJECT, 3, "caught"),
        (Outcome.TIMED_OUT, Fault.SUBJECT, 40, "ERROR"),
    ],
)
def test_only_the_subjects_fault_is_a_catch(run, outcome, whose, seconds_without_the_fault, expected):
    faulty = replace(FAILED, outcome=outcome, fault=whose, duration=45)
    code, lines = run([fault("a", "mindspeed")], results=[faulty, replace(PASSED, duration=seconds_without_the_fault)])
    assert lines[0].startswith(f"a: {expected}: ") and code == int(expected != "caught")


@pytest.mark.parametrize(
    ("named", "code"),
    [
        (Divergence("layer 2 MLP", Phase.BACKWARD, 1), 0),
        (Divergence("layer 1 MLP", Phase.BACKWARD, 1), 1),
        (Divergence("layer 2 MLP", Phase.FORWARD, 1), 1),
        (None, 1),
    ],
)
def test_a_fault_with_a_first_layer_is_caught_only_there(run, named, code):
    listed = [fault("a", "mindspeed", first_layer="backward: layer 2 MLP")]
    status, lines = run(listed, results=[replace(FAILED, divergence=named)])
    assert (status, "and not 'backward: layer 2 MLP'" in lines[0]) == (code, bool(code))


def test_a_package_names_its_faults_in_every_area(run):
    listed = [fault("a", "mindspeed", "fsdp"), fault("b", "mindspeed", "megatron"), fault("c", "slime")]
    assert run(listed, "mindspeed")[1][:3] == ["a: caught: some_check", "b: caught: some_check", ""]


def test_a_misspelt_need_is_refused_and_does_not_excuse_the_fault(run):
    assert run([fault("a", "mindspeed", needs=["moonkake"])]) == (2, [])


def test_a_sample_of_nothing_is_refused(run):
    with pytest.raises(SystemExit, match="2"):
        run([fault("a", "mindspeed")], "--sample=-1")


def test_a_file_that_the_installed_release_lacks_is_a_stale_fault(path_entry):
    with pytest.raises(HilError, match=r"has no mindspeed/gone\.py"):
        Planted("a", "megatron", "mindspeed/gone.py", "1", "2").broken_text()


def test_the_copy_of_a_source_folder_keeps_its_version_and_commit(path_entry, tmp_path):
    copy_with({"mindspeed/ops.py": "scale = 2\n"}, tmp_path / "copy")
    copy = describe("mindspeed", [str(tmp_path / "copy")])
    assert (copy.version, copy.commit, copy.dirty) == ("0.16.0", COMMIT, True)
    assert describe("mindspeed", []).dirty is False


@pytest.mark.parametrize(
    ("result", "code", "outcome"),
    [(PASSED, 0, "no effect: it only logs"), (replace(FAILED, fault=Fault.HARNESS), 1, "ERROR")],
)
def test_a_listed_reason_excuses_a_mutant_but_not_a_run_that_broke(run, monkeypatch, result, code, outcome):
    survivors = {"mindspeed/ops.py:2:11-12": "no effect: it only logs"}
    area = {"markers": "a5", "files": {"slime/ops.py": [], "mindspeed/ops.py": []}, "survivors": survivors}
    monkeypatch.setattr(mutants, "load_areas", lambda: {"transfer": area})
    monkeypatch.setattr(mutants, "trace", lambda files, _: [Traced(PASSED, {(file, 2) for file in files})])
    status, lines = run([], "mutants", results=[result])
    assert lines[:2] == [
        "slime/ops.py: not covered, as slime is not installed",
        "mindspeed/ops.py: 1 of 1 statements run",
    ]
    assert status == code and lines[2].startswith(f"mindspeed/ops.py:2:11-12 `1` -> `2`: {outcome}")
