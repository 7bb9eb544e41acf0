"""`ascend-hil pack`, and the reading of what it makes."""

import contextlib
import dataclasses
import json
import tempfile
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ascend_hil.cli import main
from ascend_hil.errors import HilError
from ascend_hil.record import archive
from ascend_hil.record.arguments import harmless_arguments
from ascend_hil.record.model import RECIPE, Log, Outcome
from ascend_hil.record.sources import open_run
from ascend_hil.report import pack
from ascend_hil.report.redact import Redactor, private_values
from tools.sample_runs import lab_run, node, saved, with_result

SECRET = "correct-horse"
LOG = f"lab-7.example.org joins 10.1.2.3:29500 with driver 24.1.0.3\nlogin {SECRET}\n"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ANY_NAME", SECRET)
    logs = (Log("rank 0", "logs/lab-7.log"),)
    run = with_result(lab_run("a5"), "step", Outcome.FAILED, message=LOG, logs=logs, observations={"peer": LOG})
    folder = saved(run, tmp_path / "run")
    (folder / "logs").mkdir()
    (folder / "logs/lab-7.log").write_text(LOG)
    return folder


def packed(folder, *options):
    target = folder.with_name("run.zip")
    assert main(["pack", str(folder), "-o", str(target), *options]) == 0
    return target


def members(path):
    with zipfile.ZipFile(path) as opened:
        return {name: opened.read(name).decode() for name in opened.namelist()}


def rewritten(path, contents):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as output:
        for name, text in contents.items():
            output.writestr(name, text)
    return path


def test_an_archive_holds_the_record_its_index_and_its_logs_without_secrets(folder):
    (folder / "a5.html").write_text("an encoded copy of the logs")
    contents = members(packed(folder))
    assert set(contents) == {"manifest.json", "run.json", "index.html", "logs/lab-7.log"}
    assert SECRET not in str(contents)
    assert contents["logs/lab-7.log"] == LOG.replace(SECRET, "[removed]")
    assert (folder / "logs/lab-7.log").read_text() == LOG


def test_an_anonymous_archive_names_no_host_and_still_finds_its_logs(folder):
    target = packed(folder, "--anonymous")
    contents, run = members(target), open_run(target)
    assert not any(private in str(contents) for private in ("lab-7", "example.org joins", "10.1.2.3"))
    (log,) = (log for check in run.checks for log in check.logs)
    assert contents[log.path].startswith("host-1 joins address-1:29500 with driver 24.1.0.3")
    assert [(c.id, c.outcome) for c in run.checks] == [(c.id, c.outcome) for c in open_run(folder).checks]


@pytest.mark.parametrize("hostname", ["a5", "verl", "current", "passed", "fsdp"])
def test_no_host_name_changes_what_the_gate_goes_by(tmp_path, hostname):
    def essentials(run):
        checks = [(check.id, check.generation, check.area, check.outcome) for check in run.checks]
        return checks, run.stack, run.nodes[0].generation, [(each.name, each.commit) for each in run.subjects]

    run = lab_run("a5", nodes=(dataclasses.replace(node("a5", simulated=False), hostname=hostname),))
    cleaned = open_run(packed(saved(run, tmp_path / "run"), "--anonymous"))
    assert (essentials(cleaned), cleaned.nodes[0].hostname) == (essentials(run), "host-1")


def test_only_the_logs_of_the_run_are_packed_and_the_rest_is_named(folder, tmp_path, capsys):
    (tmp_path / "private").write_text("not part of the run")
    (folder / "logs/link").symlink_to(tmp_path / "private")
    for name in ("thesis.tex", "notes.txt", "logs/other.log"):
        (folder / name).write_text("not part of the run")
    logs = tuple(Log("a log", path) for path in ("logs/link", "../private", "notes.txt", "logs/../notes.txt"))
    saved(with_result(open_run(folder), "handle", Outcome.PASSED, logs=logs), folder)
    assert set(members(packed(folder))) == {"manifest.json", "run.json", "index.html", "logs/lab-7.log"}
    assert capsys.readouterr().out.count("left out") == 6


def test_a_log_with_many_nul_bytes_stays_utf_8(folder):
    text = "\0" * 200 + "rank 0: 完成\n"
    (folder / "logs/lab-7.log").write_text(text, encoding="utf-8")
    assert members(packed(folder))["logs/lab-7.log"] == text


def test_without_a_temporary_folder_an_archive_gets_one_line(folder, tmp_path, monkeypatch, capsys):
    target = packed(folder)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    assert main(["report", str(target)]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "Set TMPDIR" in line


def test_a_long_log_keeps_both_ends(folder, monkeypatch):
    monkeypatch.setattr(pack, "MAX_LOG_BYTES", 100)
    (folder / "logs/lab-7.log").write_text("".join(f"line {n}\n" for n in range(1000)))
    lines = members(packed(folder))["logs/lab-7.log"].splitlines()
    assert (lines[0], lines[-1]) == ("line 0", "line 999")
    assert len(lines) < 20


@pytest.mark.parametrize(
    ("edit", "told"),
    [
        (lambda m: m | {"run.json": m["run.json"].replace('"failed"', '"passed"')}, "'run.json' does not match"),
        (lambda m: m | {"logs/lab-7.log": ""}, "does not match its digest"),
        (lambda m: m | {"notes.txt": ""}, "'notes.txt' is not in the manifest"),
        (lambda m: {n: text for n, text in m.items() if n != "index.html"}, "'index.html' is missing"),
        (lambda m: {"run.json": m["run.json"]}, "has no manifest.json"),
        (lambda m: m | {"manifest.json": "[]"}, "manifest cannot be read"),
        (lambda m: m | {"manifest.json": json.dumps(json.loads(m["manifest.json"]) | {"format_version": 2})}, "newer"),
        *[
            (lambda m, name=name: m | {name: ""}, "leaves its folder")
            for name in ("../x", "/x", "a\\..\\..\\x", "C:/x")
        ],
    ],
)
def test_an_edited_archive_is_refused(folder, capsys, edit, told):
    target = packed(folder)
    assert main(["gate", str(rewritten(target, edit(members(target))))]) == 2
    assert told in capsys.readouterr().err


def test_damage_anywhere_is_refused_or_changes_nothing(folder):
    target = packed(folder)
    whole, run = target.read_bytes(), open_run(target)
    for place in [*range(0, len(whole), 97), *range(len(whole) - 300, len(whole))]:
        target.write_bytes(whole[:place])
        with pytest.raises(HilError):
            open_run(target)
        target.write_bytes(whole[:place] + bytes([whole[place] ^ 0xFF]) + whole[place + 1 :])
        with contextlib.suppress(HilError):
            assert open_run(target) == run


@pytest.mark.parametrize(("limit", "value"), [("MAX_FILES", 3), ("MAX_BYTES", 1000), ("MAX_RECORD_BYTES", 1000)])
def test_an_archive_past_a_limit_is_refused_unread(folder, monkeypatch, limit, value):
    target = packed(folder)
    monkeypatch.setattr(archive, limit, value)
    monkeypatch.setattr(zipfile.ZipFile, "open", lambda *_: pytest.fail("a member was read"))
    with pytest.raises(HilError, match="has more than"):
        open_run(target)


def test_an_unzipped_archive_is_still_held_to_its_manifest(folder, tmp_path):
    run = archive.unpack_archive(packed(folder), tmp_path / "unzipped")
    assert open_run(tmp_path / "unzipped") == run
    saved(with_result(run, "step", Outcome.PASSED), tmp_path / "unzipped")
    with pytest.raises(HilError, match="was edited"):
        open_run(tmp_path / "unzipped")


@pytest.mark.parametrize(
    "line",
    [
        "HF_TOKEN=@",
        "export WANDB_API_KEY='@'",
        '{"password": "@ and more"}',
        "'client_secret': '@',",
        "DB_PASS=@",
        "AWS_SECRET_ACCESS_KEY: @",
        "--hf-token @ --other",
        "https://example.org/file?access_token=@&x=1",
        "https://example.org/v1?model=a&key=@",
        "Authorization: Bearer @",
        "'authorization': 'Basic @'",
        "cannot reach http://user:@%proxy:3128/",
        "logged in with hf_@@",
        "-----BEGIN OPENSSH PRIVATE KEY-----\n@\n-----END OPENSSH PRIVATE KEY-----",
    ],
)
def test_a_secret_in_a_log_is_removed(line):
    cleaned = Redactor(()).text(line.replace("@", "q8Zr2LmX9vTk").replace("%", "@"))
    assert "q8Zr2LmX9vTk" not in cleaned
    assert "[removed]" in cleaned


@pytest.mark.parametrize(
    "line",
    [
        "worst token: 17, error per token=1.25e-05,",
        "eos_token='<|endoftext|>' pad_token_id=248044 max_tokens: 4096",
        "TOKENIZERS_PARALLELISM=false",
        "error by token: log-probability",
        "at 12:30:45 in test_a.py::test_b, x[::2] on 127.0.0.1 and ::1, CANN 8.3.RC1",
    ],
)
def test_ordinary_training_output_is_kept(line):
    secrets = private_values({"TOKENIZERS_PARALLELISM": "false", "PWD": "test_a.py"})
    assert Redactor(secrets, hosts=["node1"]).text(line) == line


def test_each_address_keeps_its_number():
    text = "10.0.0.1 to [fe80::1ff:fe23:4567]:80 by 00:1a:2b:3c:4d:5e, then 10.0.0.1. NODE1, not node10"
    expected = "address-1 to [address-2]:80 by address-3, then address-1. host-1, not node10"
    assert Redactor((), hosts=["node1.lab"]).text(text) == expected


def test_a_variable_that_holds_a_path_or_a_word_of_ours_spoils_no_text(folder, monkeypatch):
    monkeypatch.setenv("SOME_FOLDER", str(folder))
    monkeypatch.setenv("SOME_AREA", "identity")
    (folder / "logs/lab-7.log").write_text(text := f"identity in {folder}/a.py\n")
    assert members(packed(folder))["logs/lab-7.log"] == text


KNOWN_ARGUMENTS = [
    ["-m", "a5 and ipc"],
    ["-kstep"],
    ["--devices=0-3"],
    ["--verl", "/src/verl"],
    ["--ray=10.1.2.3:6379"],
    ["-o", "cache_dir=/tmp/cache"],
    ["-o", "addopts=--setup-plan"],
    ["--spawn", "suites/ipc/test_a.py::test_b[a5]"],
    ["-xq"],
]
ARGUMENTS_WITH_A_SECRET = [
    *(["--judge=@"], ["--judge", "@"], ["@"], ["-W@"], ["-Z@"], ["-o", "judge=@"], ["-ojudge=@"], ["-o", "@"]),
    *(["--override-ini=addopts=--judge=@"], ["--ray=ray://host:1?key=@"], ["--allure-link-pattern", "a:http://b?c=@"]),
]


@settings(max_examples=200)
@given(st.lists(st.sampled_from(KNOWN_ARGUMENTS + ARGUMENTS_WITH_A_SECRET), max_size=6))
def test_only_the_values_of_known_options_are_kept(groups):
    kept = list(harmless_arguments(word.replace("@", SECRET) for group in groups for word in group))
    assert SECRET not in str(kept) and list(harmless_arguments(kept)) == kept
    assert all(word in kept for group in groups if group in KNOWN_ARGUMENTS for word in group)


def test_an_older_record_is_packed_without_its_arguments_and_its_recipe(tmp_path):
    command = """ascend-hil recipe '++rollout.api_keys=["first-value","second-value"]' ++rollout.judge=third-value"""
    log = Log("rank 0", "logs/0.log")
    run = with_result(lab_run("a5"), "step", Outcome.FAILED, area=RECIPE, reproduce=command, logs=(log,))
    folder = saved(dataclasses.replace(run, arguments=("--judge", "fourth-value")), tmp_path / "run")
    (folder / "logs").mkdir()
    (folder / log.path).write_text("ValueError: third-value is not in ['first-value', 'second-value']")
    assert "-value" not in str(members(packed(folder, "--anonymous")).values()).replace("data-value", "")
