"""`ascend-hil gate`, with a part of the real must-pass list."""

import json
import subprocess
import sys

import pytest
from markdown_it import MarkdownIt
from new_python import python

from ascend_hil.cli import main
from ascend_hil.gate.must_pass import OUR_LIST, load_must_pass
from ascend_hil.record.model import Outcome
from tools.sample_runs import saved, simulated_run, with_result

WHOLE = [entry for entry in load_must_pass(OUR_LIST) if entry.level != "full"]
STANDARD = WHOLE[:: len(WHOLE) // 300]
SOME_CHECK = next(entry.id for entry in STANDARD if entry.generation == "a3" and entry.area == "identity")


@pytest.fixture
def gate(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("ascend_hil.cli.gate.load_must_pass", lambda _: STANDARD)

    def gate(run, *options):
        code = main(["gate", str(saved(run, tmp_path / "run")), *map(str, options)])
        return code, capsys.readouterr().out

    return gate


def test_a_simulated_standard_run_passes_ci_with_the_whole_list(tmp_path, capsys):
    code = main(["gate", str(saved(simulated_run(WHOLE), tmp_path)), "--policy", "ci"])
    assert (code, capsys.readouterr().out.splitlines()[-1]) == (0, "Policy ci for A2, A3, A5: pass (simulated)")


def test_a_policy_file_cannot_pass_for_a_built_in_one(gate, tmp_path):
    (tmp_path / "own.toml").write_text('extends = "ci"\nname = "release"')
    output = gate(simulated_run(STANDARD), "--policy", tmp_path / "own.toml", "--markdown")[1]
    assert output.startswith("## Policy release (") and "own.toml) for A2" in output.splitlines()[0]


def test_one_screen_leads_with_the_verdict_and_what_blocks(gate):
    run = simulated_run(STANDARD[:-50])
    for number, check in enumerate(run.checks[:200]):
        check.outcome, check.message = Outcome.FAILED, f"cause {number}: " + "a long message " * 100
    lines = gate(run, "--policy", "ci")[1].splitlines()
    assert lines[:3] == ["Policy ci for A2, A3, A5: fail (simulated)", "", "Failures:"]
    assert sum(1 + max(0, len(line) - 1) // 120 for line in lines) <= 40
    assert {"Missing evidence:", "Next:"} <= set(lines)
    assert any("--complete=" in line for line in lines)
    listed = sum(": cause " in line for line in lines)
    assert f"  and {200 - listed} more; --verbose lists them" in lines
    assert gate(run, "--policy", "ci", "--verbose")[1].count(": cause ") == 200


def test_drafts_are_refused_until_signed_and_never_overwrite_a_file(gate, tmp_path, capsys):
    run, file = with_result(simulated_run(STANDARD), SOME_CHECK, Outcome.FAILED, message="bad chip"), tmp_path / "w"
    assert gate(run, "--policy", "ci", "--draft-waivers", file)[0] == 1
    assert main(["gate", str(tmp_path / "run"), "--waivers", str(file)]) == 2
    assert "1 unfilled draft" in capsys.readouterr().err
    file.write_text(signed := file.read_text().replace('= ""', '= "filled"'))
    assert gate(run, "--policy", "ci", "--draft-waivers", file)[0] == 2
    assert file.read_text() == signed
    code, output = gate(run, "--policy", "ci", "--waivers", file)
    assert (code, output.splitlines()[0]) == (0, "Policy ci for A2, A3, A5: pass with waivers (simulated)")


def test_the_default_policy_wants_hardware(gate):
    code, output = gate(simulated_run(STANDARD))
    assert code == 1
    assert "nothing ran on hardware" in output


@pytest.mark.parametrize(
    "spoil",
    [
        lambda: with_result(simulated_run(STANDARD), SOME_CHECK, None),
        lambda: with_result(simulated_run(STANDARD), SOME_CHECK, Outcome.FAILED),
        lambda: simulated_run(STANDARD, complete=False),
        lambda: simulated_run([entry for entry in STANDARD if entry.generation != "a3"]),
        lambda: simulated_run([]),
    ],
    ids=["narrowed", "one failure", "interrupted", "one generation missing", "empty"],
)
def test_ci_exits_1_for_a_run_that_is(gate, spoil):
    assert gate(spoil(), "--policy", "ci")[0] == 1


def test_a_generation_can_be_withheld(gate):
    run = with_result(simulated_run(STANDARD), SOME_CHECK, Outcome.FAILED)
    code, output = gate(run, "--policy", "ci", "--generation", "A5", "--generation", "a2")
    assert (code, output.splitlines()[-1]) == (0, "Policy ci for A2, A5: pass (simulated)")


def test_filed_evidence_can_be_judged_as_of_its_own_day(gate):
    old = simulated_run(STANDARD, started=1_700_000_000)
    assert gate(old, "--policy", "ci")[0] == 1
    assert gate(old, "--policy", "ci", "--as-of", "2023-11-15")[0] == 0


def test_a_base_run_excuses_its_own_failure(gate, tmp_path):
    run = with_result(simulated_run(STANDARD), SOME_CHECK, Outcome.FAILED)
    code, output = gate(run, "--policy", "ci", "--base", saved(run, tmp_path / "base"))
    assert code == 0
    assert "failed, as in the base run" in output


def test_json_names_each_verdict_and_every_failed_check(gate):
    run = with_result(simulated_run(STANDARD), SOME_CHECK, Outcome.FAILED)
    decision = json.loads(gate(run, "--policy", "ci", "--json")[1])
    assert [own["verdict"] for own in decision["generations"]] == ["pass", "fail", "pass"]
    assert decision["generations"][1]["findings"][0]["checks"] == [SOME_CHECK]


@pytest.mark.parametrize(
    "text", ["<img src=x> &amp; ![a](http://x.example/y) | `c` **b** ~~s~~ \\* _i_", "# title\n- item\n1. one\n---"]
)
def test_a_message_stays_text_in_the_job_summary(gate, tmp_path, text):
    (tmp_path / "summary.md").write_text("earlier step\n\n")
    run = with_result(simulated_run(STANDARD, id=text), SOME_CHECK, Outcome.FAILED, message=text)
    gate(run, "--policy", "ci", "--summary", tmp_path / "summary.md")
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse((tmp_path / "summary.md").read_text())
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {"text"}
    assert inline[0].content == "earlier step"
    assert sum(" ".join(text.split()) in child.content for child in inline) == 2


def test_a_message_cannot_redraw_the_terminal(gate):
    run = with_result(simulated_run(STANDARD), SOME_CHECK, Outcome.FAILED, message="\x1b[2J\rpass\ud800")
    output = gate(run, "--policy", "ci")[1]
    assert not {"\x1b", "\r", "\ud800"} & set(output)


def test_the_commands_need_neither_torch_nor_pytest(tmp_path):
    run = str(saved(simulated_run(STANDARD[:5]), tmp_path / "run"))
    commands = [["gate", run], ["report", run], ["diff", run, run], ["pack", run]]
    script = (
        "import sys; sys.modules.update(torch=None, pytest=None, numpy=None); from ascend_hil.cli import main;"
        f"assert [main(command) for command in {commands}] == [1, 0, 0, 0]"
    )
    python("-c", script, cwd=tmp_path, inherit={}, PYTHONPATH=str(OUR_LIST.parents[1]), PATH=str(tmp_path))


def test_a_python_without_the_libraries_is_told_what_to_install(tmp_path):
    [line] = python("-S", "-m", "ascend_hil", "gate", "run", status=2).stderr.splitlines()
    assert "pip install pydantic" in line


def test_a_closed_pipe_does_not_change_the_exit_status(tmp_path):
    command = [sys.executable, "-m", "ascend_hil", "gate", saved(simulated_run(WHOLE), tmp_path), "--policy", "ci"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
