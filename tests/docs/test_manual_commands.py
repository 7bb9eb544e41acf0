"""Each command in the manual's shell blocks is run, or parsed by its own program, or listed with a reason."""

import argparse
import importlib
import re
import shlex
import subprocess
from dataclasses import replace
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pytest
from folders import write
from manual import ENGLISH, code_spans, commands
from new_python import python

from ascend_hil import cli
from ascend_hil.cli.run import pytest_arguments
from ascend_hil.gate.must_pass import load_must_pass
from ascend_hil.gate.policy import load_policy
from ascend_hil.lab.pool import allowed_devices
from ascend_hil.node.generations import GENERATIONS
from ascend_hil.node.profile import load_profile
from ascend_hil.paths import root
from ascend_hil.plugin.options import settings_from
from ascend_hil.record.model import LEVELS
from ascend_hil.subjects.stacks import known_stacks
from tools.sample_runs import ENTRIES, lab_run, saved, simulated_run

# By how they start.
NOT_RUN = {
    "source /usr/local/Ascend": "only a lab node has CANN",
    "tar xf ascend-hil-": "`make lab` downloads the wheels of that archive",
    "export ": "it sets up the reader's shell",
    "ray start": "it would open ports on this machine; tests/cluster starts Ray in a private network",
    "bash -x my_launch.sh": "the reader's own script",
    "python train.py": "the reader's own program",
    "pip install": "it needs the network; tests/tools/test_distributions.py installs the wheel",
    "git archive": "it needs a clone of slime",
}
# The others need a node, a git checkout or minutes, and are only parsed.
CHEAP = ("defects", "diff", "doctor", "gate", "pack", "record", "report")

CHECKS = load_must_pass(root() / "reports" / "must-pass.toml")
MAKEFILE = (root() / "Makefile").read_text()


def normal(words):
    program, *rest = re.sub(r"^python3$", "python", Path(words[0]).name), *words[1:]
    return ("ascend-hil", *rest[2:]) if rest[:2] == ["-m", "ascend_hil"] else (program, *rest)


def with_inner(words):
    """`sim` and `two_nodes` run the command after their `--`."""
    yield normal(words)
    if "--" in words:
        yield from with_inner(words[words.index("--") + 1 :])


COMMANDS = sorted({each for page in ENGLISH for words in commands(page) for each in with_inner(words)})


def kind_of(words):
    line = " ".join(words)
    starts = {
        "not run": tuple(NOT_RUN),
        "pytest": ("pytest", "ascend-hil run "),
        "ascend-hil": "ascend-hil ",
        "make": "make ",
        "tool": "python -m tools.",
        "npu-smi": "npu-smi ",
    }
    return next((kind for kind, start in starts.items() if line.startswith(start)), None)


def each_command(kind):
    return pytest.mark.parametrize("words", [words for words in COMMANDS if kind_of(words) == kind], ids=shlex.join)


@pytest.fixture(scope="module")
def archives(tmp_path_factory):
    folder = tmp_path_factory.mktemp("archives")
    for name in GENERATIONS:
        assert cli.main(["pack", str(saved(lab_run(name), folder / name)), "-o", str(folder / f"{name}.zip")]) == 0
    return list(folder.glob("*.zip"))


@pytest.fixture
def desk(tmp_path, monkeypatch, archives):
    """A working folder with the files that the examples name."""
    write(tmp_path, {"verl/verl/__init__.py": "", "slime/slime/__init__.py": ""})
    folder = tmp_path / "desk"
    for name in ("reports/latest", "head-run", "base-run"):
        saved(simulated_run(id=Path(name).name), folder / name)
    for archive in archives:
        (folder / archive.name).write_bytes(archive.read_bytes())
    monkeypatch.chdir(folder)
    return folder


@cache
def npu_smi(*arguments):
    return python("-m", "ascend_hil", "sim", "a2", "--", "npu-smi", *arguments).stdout


def parsed_by_pytest(arguments):
    found = SimpleNamespace()

    class StopAfterParsing:
        def pytest_cmdline_main(self, config):
            found.option, found.settings = config.option, settings_from(config)
            return 0

    assert pytest.main(pytest_arguments(["-p", "no:capture", *arguments]), [StopAfterParsing()]) == 0
    return found


def holds(expression, is_true):
    """pytest's -m and -k are Python's and, or and not."""
    return not expression or eval(expression, {}, {word: is_true(word) for word in re.findall(r"\w+", expression)})


def selected(run):
    return [
        check
        for check in CHECKS
        if LEVELS.index(check.level) <= LEVELS.index(run.settings.level)
        and holds(run.option.markexpr, lambda word, check=check: word in (check.generation, check.area))
        and holds(run.option.keyword, lambda word, check=check: word in check.id)
    ]


def devices_of(run, generation):
    return allowed_devices(load_profile(generation).devices, run.settings.devices, mask=None)


def check_pytest(arguments):
    run = parsed_by_pytest(arguments)
    checks = selected(run)
    assert checks, "it selects no check"
    assert run.settings.stack in (None, *known_stacks())
    for generation in {check.generation for check in checks}:
        assert len(devices_of(run, generation)) >= max(check.needs.devices for check in checks)


def parser_of(name):
    parser = argparse.ArgumentParser(prog=name, allow_abbrev=False)
    importlib.import_module(f"ascend_hil.cli.{name}").add_arguments(parser)
    return parser


def test_every_command_has_a_test_or_a_reason():
    assert [shlex.join(words) for words in COMMANDS if not kind_of(words)] == []
    assert [start for start in NOT_RUN if not any(" ".join(words).startswith(start) for words in COMMANDS)] == []


@each_command("pytest")
def test_pytest_selects_checks_and_has_the_devices_for_them(words, desk):
    check_pytest(words[1 if words[0] == "pytest" else 2 :])


def test_the_lab_guide_gives_the_run_that_a_release_needs(desk):
    [words] = [words for words in commands("docs/lab.md") if "full" in words and "--preview" not in words]
    run, policy = parsed_by_pytest(words[1:]), replace(load_policy("release"), generations=("a5",))
    required = [check for check in CHECKS if policy.requires(check)]
    assert set(required) <= set(selected(run))
    assert max(check.needs.devices for check in required) <= len(devices_of(run, "a5"))
    assert run.settings.slime, "a release needs slime's checks, and verl's images lack it"


def test_the_lab_guide_leaves_a_checkout_clean():
    written = ["nohup.out", *(words[words.index("-o") + 1] for words in commands("docs/lab.md") if "-o" in words)]
    ignored = subprocess.run(["git", "check-ignore", *written], cwd=root(), capture_output=True, text=True)
    assert ignored.stdout.split() == written


@each_command("ascend-hil")
def test_ascend_hil_takes_the_command(words, desk, tmp_path, monkeypatch, capsys):
    arguments = [word for word in words[1:] if word != "--install-allure"]  # which needs the network
    parser = parser_of(words[1])
    args = (parser.parse_intermixed_args if words[1] == "recipe" else parser.parse_args)(words[2:])
    if words[1] == "sim":
        load_profile(args.profile)
    if words[1] not in CHEAP or (words[1] == "report" and not args.runs):
        return
    if "report.txt" in words:
        (desk / "report.txt").write_text(npu_smi("info"))
    if "--waivers" in words:
        (desk / "waivers.toml").touch()
    if words[1] == "report":
        monkeypatch.setenv("PATH", "")  # no Node, and so no Allure, which takes seconds
    if words[1] == "record" and not args.from_smi:
        return  # the probe imports torch
    monkeypatch.setattr("ascend_hil.cli.gate.load_must_pass", lambda _: ENTRIES)  # all that the sample runs hold
    monkeypatch.setattr("ascend_hil.doctor.facts.ascend_traces", list)
    status = cli.main(arguments)
    said = capsys.readouterr()
    expected_status, verdict = answer_to(words)
    assert status == expected_status and said.out and verdict in said.out, said


def answer_to(words):
    """The exit status, and words of the verdict. Every check of the sample runs has passed."""
    if words[1] == "doctor":
        return (0, "No error in this paste") if "--paste" in words else (1, "no trace of Ascend")
    if words[1] == "gate":
        lacks_hardware = "a5.zip" in words and "a2.zip" not in words  # a release needs all three generations
        return (1, ": too little evidence") if lacks_hardware else (0, ": pass")
    return 0, ""


@each_command("npu-smi")
def test_the_simulated_npu_smi_answers(words):
    assert "910B3" in npu_smi(*words[1:])


@each_command("make")
def test_make_has_the_target_and_its_variables(words, desk):
    target, variables = words[1], dict(word.split("=", 1) for word in words[2:])
    assert f"\n{target}:" in MAKEFILE
    assert [name for name in variables if f"\n{name} ?=" not in MAKEFILE] == []
    assert variables.get("STACK", "current") in known_stacks()
    if target == "sim":
        check_pytest(shlex.split(variables.get("ARGS", "")))


@each_command("tool")
def test_a_tool_parses_its_arguments(words, monkeypatch):
    class Parsed(Exception):
        pass

    def parse_and_stop(parser, parse=argparse.ArgumentParser.parse_args):
        parse(parser, words[3:])
        raise Parsed

    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", parse_and_stop)
    with pytest.raises(Parsed):
        importlib.import_module(module_of(words[2])).main()


def module_of(tool):
    return f"{tool}.__main__" if (root() / tool.replace(".", "/")).is_dir() else tool


@pytest.mark.parametrize("page", ENGLISH)
def test_commands_within_sentences_exist(page):
    for span in code_spans(page):
        match span.partition(" -- ")[0].split():
            case ["make", target, *_]:
                assert f"\n{target}:" in MAKEFILE, span
            case ["python", "-m", tool, *_] if tool.startswith("tools."):
                assert importlib.util.find_spec(module_of(tool)), span
            case ["ascend-hil", name, *rest] if name != "run":
                options = re.findall(r"--[\w-]+", parser_of(name).format_help())
                assert {word.partition("=")[0] for word in rest if re.match(r"--\w", word)} <= set(options), span
