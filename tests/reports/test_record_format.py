"""`run.json`: its schema, and what happens to a record that is not one."""

import contextlib
import dataclasses
import json
import math
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markupsafe import escape

from ascend_hil.cli import main
from ascend_hil.errors import Cause, Excuse, HilError
from ascend_hil.gate.decide import decide
from ascend_hil.gate.policy import load_policy
from ascend_hil.record.model import Measurement, Outcome, Place, Raise
from ascend_hil.record.rule import Verdict
from ascend_hil.record.store import MAX_CONTAINERS, MAX_VALUES, RunWriter, format_run, load_run, parse_run
from ascend_hil.report.allure_results import allure_result
from ascend_hil.report.index import answer_for, index_page, page_of
from ascend_hil.report.terminal import summary_lines
from ascend_hil.validation import from_json, to_json
from tools import record_schema
from tools.sample_runs import ENTRIES, lab_run, saved, simulated_run

VERSION_1 = Path(__file__).parent / "data" / "version-1"
TEXT = format_run(simulated_run())
CI = load_policy("ci")


def test_a_saved_run_loads_unchanged(tmp_path):
    run = lab_run("a5", errors=('quotes ", \n, 汉字 and \udc80',))
    assert load_run(saved(run, tmp_path)) == run


def test_a_writer_notices_replaced_checks(tmp_path):
    run, writer = simulated_run(), RunWriter(tmp_path)
    for outcome in Outcome:
        run.checks[0] = dataclasses.replace(run.checks[0], outcome=outcome)
        writer.save(run)
        assert load_run(tmp_path) == run


def test_a_value_that_is_not_finite_stays_outside_its_limit():
    data = json.loads(json.dumps(to_json(Measurement("loss", math.nan, 1, series=(math.inf,))), allow_nan=False))
    assert from_json(Measurement, data) == Measurement("loss", None, 1.0, series=(None,))
    assert not from_json(Measurement, data).within_limit


def test_the_published_schema_is_that_of_the_types():
    assert json.loads(record_schema.SCHEMA.read_text()) == record_schema.schema(), "Run `python -m tools.record_schema`"
    jsonschema.validate(json.loads(TEXT), record_schema.schema())


def test_the_stored_version_1_run_still_opens():
    """Never regenerate this run: labs keep records for years."""
    run = load_run(VERSION_1)
    assert (run.format_version, run.complete, run.nodes[0].simulated) == (1, True, True)
    assert {check.outcome for check in run.checks} >= {Outcome.PASSED, Outcome.KNOWN_DEFECT, Outcome.SKIPPED}
    assert f"come from {len(run.defects)} defects" in "\n".join(summary_lines(run))
    assert str(escape(run.defects[0].workaround)) in index_page([run])
    assert "Error by token" in index_page([run])
    jsonschema.validate(json.loads((VERSION_1 / "run.json").read_text()), record_schema.schema())


def test_version_1_gains_the_typed_fields_and_keeps_all_else(tmp_path):
    run = load_run(VERSION_1)
    assert [check.excuse.cause for check in run.checks if check.excuse] == [Cause.NO_CLUSTER, Cause.NOT_IN_STACK]
    defects = [check for check in run.checks if check.outcome is Outcome.KNOWN_DEFECT]
    assert [check.raised and check.raised.kind for check in defects] == [None, "CalledProcessError", None]
    assert defects[0].breaches[0].place == Place(sequence=3, token=11, rank=0)
    assert_holds(to_json(run), json.loads((VERSION_1 / "run.json").read_text()))
    assert load_run(saved(run, tmp_path)) == dataclasses.replace(run, format_version=3)


def assert_holds(loaded, stored):
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert_holds(loaded[key], value)
    elif isinstance(stored, list):
        for pair in zip(loaded, stored, strict=True):
            assert_holds(*pair)
    else:
        assert loaded == stored


def test_the_explaining_check_of_version_1_becomes_a_field():
    data = json.loads((VERSION_1 / "run.json").read_text())
    data["checks"][0]["observations"] = {"explained by": "suites/runtime/test_a.py::test_b[a5]", "model": "tiny"}
    check = parse_run(json.dumps(data), "run.json").checks[0]
    assert (check.explained_by, check.observations) == ("suites/runtime/test_a.py::test_b[a5]", {"model": "tiny"})


@pytest.mark.parametrize("item", ["{},", "[],", "0,"])
def test_a_flood_of_values_is_refused_before_it_is_parsed(monkeypatch, item):
    flood = TEXT.replace('"checks": [', '"checks": [' + item * (MAX_VALUES if item == "0," else MAX_CONTAINERS))
    monkeypatch.setattr(json, "loads", lambda *_, **__: pytest.fail("it was parsed"))
    with pytest.raises(HilError, match="has more than"):
        parse_run(flood, "run.json")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_record_reads_the_same_after_a_windows_editor(tmp_path, encoding):
    (tmp_path / "run.json").write_bytes(TEXT.replace("\n", "\r\n").encode(encoding))
    assert format_run(load_run(tmp_path)) == TEXT


BAD_RECORDS = {
    "has no run.json": None,
    "is empty": "",
    "is cut off": TEXT[: len(TEXT) // 2],
    "is not an ascend-hil run record": '{"tests": []}',
    "not an ascend-hil": "<testsuites>" * 50,
    "has format version 4": TEXT.replace('"format_version": 3', '"format_version": 4, "new": 1'),
    "an integer of 5000 digits": TEXT.replace('"attempt": 1', f'"attempt": {"9" * 5000}'),
    "nests too deeply": TEXT.replace("0.25", "[" * 100_000),
    "subjects[0]: expected a table": TEXT.replace('"subjects": [', f'"subjects": [{"[" * 480}{"]" * 480},'),
    "no valid format_version": TEXT.replace('"format_version": 3', '"format_version": true'),
    "checks[0].outcome: expected one of": TEXT.replace('"passed"', '"fine"'),
    "complete: expected true or false": TEXT.replace('"complete": true', '"complete": "false"'),
    "checks[0].duration: expected a finite number": TEXT.replace("0.25", "NaN"),
    "the key 'simulated' is missing": TEXT.replace('"simulated": true,', ""),
    "the key 'outcome' occurs twice": TEXT.replace('"outcome": "passed"', '"outcome": "failed", "outcome": "passed"'),
}


@pytest.mark.parametrize("command", ["gate", "report", "pack"])
@pytest.mark.parametrize("cause", BAD_RECORDS)
def test_an_unusable_record_exits_2_naming_file_and_cause(tmp_path, capsys, command, cause):
    if BAD_RECORDS[cause] is not None:
        (tmp_path / "run.json").write_text(BAD_RECORDS[cause])
    assert main([command, str(tmp_path)]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert str(tmp_path) in line


def places(data):
    for key, value in data.items() if isinstance(data, dict) else enumerate(data):
        yield data, key
        if isinstance(value, dict | list):
            yield from places(value)


SMALL = dataclasses.replace(simulated_run(ENTRIES[3:4]), nodes=simulated_run().nodes[:1])
SMALL.checks[0].measurements = (Measurement("error", 0.5, 1, where="token 0", series=(0.5, 0), place=Place(token=0)),)
SMALL.checks[0].excuse, SMALL.checks[0].raised = Excuse(), Raise("KeyError", "a.py:b")
SMALL.nodes = (dataclasses.replace(SMALL.nodes[0], devices=()),)
ANSWER, _ = answer_for([SMALL])
ODD_VALUES = [None, True, 0, -1, 5e-324, 1.7e308, 10**400, "", "../x", "\ud800", [], [None], {}, {"a": 1}]


@pytest.mark.parametrize("value", ODD_VALUES, ids=lambda value: ascii(value)[:12])
def test_any_value_in_any_place_is_refused_or_can_be_shown(value):
    data = to_json(SMALL)
    for holder, key in list(places(data)):
        original, holder[key] = holder[key], value
        with contextlib.suppress(HilError):
            run = parse_run(json.dumps(data), "run.json")
            assert "\n".join(summary_lines(run)).encode()
            assert all(allure_result(run, check).status for check in run.checks)
            assert page_of([run], ANSWER, None)
            assert decide([run], CI, ENTRIES, SMALL.started).verdict is not Verdict.PASS
        holder[key] = original


@given(st.integers(0, len(TEXT.rstrip()) - 1))
def test_a_record_cut_anywhere_is_refused(length):
    with pytest.raises(HilError, match=r"is empty|is cut off"):
        parse_run(TEXT[:length], "run.json")
