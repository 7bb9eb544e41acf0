"""`python -m tools.faults` and `python -m tools.mutation` where a subject is absent, or is a source folder."""

import sys
from types import SimpleNamespace

import pytest

from ascend_hil.errors import HilError
from ascend_hil.record.model import Check, Divergence, Fault, Outcome, Phase
from ascend_hil.subjects import packages
from ascend_hil.subjects.checkouts import write_manifest
from ascend_hil.subjects.provenance import describe
from tools.faults import __main__ as faults
from tools.faults import plant as planting
from tools.faults.plant import Planted, broken_text, plant
from tools.mutation import areas, upstream
from tools.mutation.reach import Reach

COMMIT = "e" * 40


def fault(id, package, area="transfer", **more):
    return Planted(id, area, f"{package}/ops.py", "1", "2", **more)


@pytest.fixture
def path_entry(tmp_path, monkeypatch):
    """The whole of this interpreter's path: an unpacked archive of MindSpeed, and no other subject."""
    root = tmp_path / "source"
    (root / "mindspeed").mkdir(parents=True)
    (root / "mindspeed/__init__.py").touch()
    (root / "mindspeed/ops.py").write_text("def scale():\n    return 1\n")
    (root / "setup.py").write_text('setup(\n  name="mindspeed",\n  version="0.16.0",\n)')
    write_manifest(root, COMMIT)
    monkeypatch.setattr(packages, "interpreter_path", lambda: [str(root)])
    return root


@pytest.fixture
def run(path_entry, monkeypatch, capsys):
    def run(listed, *arguments, check="some_check"):
        monkeypatch.setattr(faults, "load_faults", lambda: listed)
        monkeypatch.setattr(faults, "catching_check", lambda *_: check)
        monkeypatch.setattr(sys, "argv", ["faults", *arguments])
        return faults.main(), capsys.readouterr().out.splitlines()

    return run


def test_a_fault_of_an_absent_subject_is_neither_caught_nor_missed(run):
    assert run([fault("a", "slime"), fault("b", "mindspeed"), fault("c", "slime")]) == (
        0,
        [
            "b: caught by some_check",
            "transfer: 1 of 1 planted faults caught",
            "transfer: 2 not covered, as slime is not installed: a, c",
        ],
    )


def test_an_absent_subject_does_not_hide_a_survivor(run):
    code, lines = run([fault("a", "slime"), fault("b", "mindspeed")], check=None)
    assert (code, lines[0]) == (1, "b: NOT CAUGHT")


@pytest.mark.parametrize("seed", range(3))
def test_a_sample_is_drawn_from_the_faults_that_can_run(run, seed):
    listed = [*(fault(f"absent-{n}", "slime") for n in range(20)), fault("b", "mindspeed")]
    code, lines = run(listed, "--sample=1", f"--seed={seed}")
    assert (code, lines[0]) == (0, "b: caught by some_check")


@pytest.mark.parametrize(
    ("need", "last_line"),
    [
        ("mindspeed>=0.16", "transfer: 1 of 1 planted faults caught"),
        ("mindspeed>=0.18", "transfer: 1 not covered, as mindspeed is 0.16.0, and not >=0.18: a"),
        ("mooncake", "transfer: 1 not covered, as mooncake is not installed: a"),
    ],
)
def test_a_fault_may_need_another_subject_or_release(run, need, last_line):
    code, lines = run([fault("a", "mindspeed", needs=[need])])
    assert (code, lines[-1]) == (0, last_line)


@pytest.mark.parametrize(("test", "code"), [("test_verl_delta_checksum_notices[a5-reordered-values]", 0), ("x", 1)])
def test_a_fault_in_a_defects_code_must_fail_that_defects_own_check(run, test, code):
    listed = [fault("a", "mindspeed", defect="verl-delta-checksum-is-an-xor")]
    assert run(listed, "defects", check=f"suites/transfer/test_delta.py::{test}")[0] == code


@pytest.mark.parametrize(
    ("outcome", "whose", "seconds_without_the_fault", "caught"),
    [
        (Outcome.FAILED, Fault.SUBJECT, None, True),
        (Outcome.ERROR, Fault.HARNESS, None, False),
        (Outcome.CRASHED, Fault.ENVIRONMENT, None, False),
        (Outcome.TIMED_OUT, Fault.SUBJECT, 3, True),
        (Outcome.TIMED_OUT, Fault.SUBJECT, 40, False),
    ],
)
def test_only_the_subjects_fault_is_a_catch(path_entry, monkeypatch, outcome, whose, seconds_without_the_fault, caught):
    def ran(**result):
        check = Check("id", "x", "x", "a5", "fsdp", "standard", **result)
        return [check], SimpleNamespace(returncode=1, stdout="", stderr="")

    runs = [
        ran(outcome=outcome, fault=whose, duration=45),
        ran(outcome=Outcome.PASSED, duration=seconds_without_the_fault),
    ]
    monkeypatch.setattr(planting, "_pytest", lambda *_, **__: runs.pop(0))
    if caught:
        assert planting.catching_check("mindspeed/ops.py", "", []) == "id"
    else:
        with pytest.raises(HilError):
            planting.catching_check("mindspeed/ops.py", "", [])


@pytest.mark.parametrize(
    "named", [None, Divergence("layer 1 MLP", Phase.BACKWARD, 1), Divergence("layer 2 MLP", Phase.FORWARD, 1)]
)
def test_a_fault_with_a_first_layer_is_caught_only_there(path_entry, monkeypatch, named):
    check = Check("id", "x", "x", "a5", "fsdp", "standard", outcome=Outcome.FAILED, fault=Fault.SUBJECT)
    monkeypatch.setattr(planting, "_pytest", lambda *_, **__: ([check], SimpleNamespace(returncode=1)))
    check.divergence = Divergence("layer 2 MLP", Phase.BACKWARD, 1)
    assert planting.catching_check("mindspeed/ops.py", "", [], "backward: layer 2 MLP") == "id"
    check.divergence = named
    with pytest.raises(HilError, match="and not 'backward: layer 2 MLP'"):
        planting.catching_check("mindspeed/ops.py", "", [], "backward: layer 2 MLP")


def test_a_misspelt_need_is_refused_and_does_not_excuse_the_fault(run):
    assert run([fault("a", "mindspeed", needs=["moonkake"])]) == (2, [])


def test_a_sample_of_nothing_is_refused(run):
    with pytest.raises(SystemExit, match="2"):
        run([fault("a", "mindspeed")], "--sample=-1")


def test_a_package_names_its_faults_in_every_area(run):
    listed = [fault("a", "mindspeed", "fsdp"), fault("b", "mindspeed", "megatron"), fault("c", "slime")]
    _, lines = run(listed, "mindspeed")
    assert lines[2:] == ["fsdp: 1 of 1 planted faults caught", "megatron: 1 of 1 planted faults caught"]


def test_a_file_that_the_installed_release_lacks_is_a_stale_fault(path_entry):
    with pytest.raises(HilError, match=r"has no mindspeed/gone\.py"):
        broken_text(Planted("a", "megatron", "mindspeed/gone.py", "1", "2"))


def test_the_copy_of_a_source_folder_keeps_its_version_and_commit(path_entry, tmp_path):
    plant("mindspeed/ops.py", "scale = 2\n", tmp_path / "copy")
    copy = describe("mindspeed", [str(tmp_path / "copy")])
    assert (copy.version, copy.commit, copy.dirty) == ("0.16.0", COMMIT, True)
    assert describe("mindspeed", []).dirty is False


def test_mutation_leaves_out_the_files_of_an_absent_subject(path_entry, monkeypatch, capsys):
    plan = {"markers": "a5", "files": {"slime/ops.py": [], "mindspeed/ops.py": []}, "survivors": {}}
    monkeypatch.setattr(areas, "plan_of", lambda name: plan)
    monkeypatch.setattr(areas, "trace", lambda files, markers: Reach([], {(file, 2): set() for file in files}))
    assert {mutant.file for mutant in areas.survey("transfer").lines_of} == {"mindspeed/ops.py"}
    assert "slime/ops.py: not covered, as slime is not installed" in capsys.readouterr().out


def test_upstreams_tests_run_on_a_source_folder_and_leave_its_own_alone(path_entry, tmp_path):
    for root, text in ((path_entry, "its own"), (tmp_path / "checkout", "def test_it():\n    assert 1\n")):
        (root / "tests").mkdir(parents=True)
        (root / "tests/test_a.py").write_text(text)
    passing = upstream._passing(tmp_path / "checkout", "mindspeed/ops.py", "", {"tests/test_a.py"})
    assert passing == {"tests/test_a.py::test_it"}
    assert (path_entry / "tests/test_a.py").read_text() == "its own"
