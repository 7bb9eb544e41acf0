"""The gate's terminal output, JSON, Markdown and page give one verdict, with the same gaps."""

import html
import json
import re

import pytest

from ascend_hil.cli import main
from ascend_hil.gate.must_pass import format_must_pass
from ascend_hil.gate.policy_files import load_policy
from ascend_hil.record.model import Outcome
from ascend_hil.report.index import index_page
from tools.sample_runs import ENTRIES, saved, simulated_run, with_result

WHOLE = simulated_run()
WITH_GAPS = with_result(
    with_result(WHOLE, "step[a5]", None), "handle[a3]", Outcome.SKIPPED, message="no device is free"
)


@pytest.mark.parametrize(
    ("run", "verdict", "word", "gaps"),
    [
        (WHOLE, "pass", "Yes", 0),
        (WITH_GAPS, "too little evidence", "Not fully checked", 2),
        (with_result(WITH_GAPS, "names[a2]", Outcome.FAILED), "fail", "No", 2),
    ],
)
def test_every_output_of_the_gate_has_the_same_verdict_and_gaps(tmp_path, capsys, run, verdict, word, gaps):
    def printed(*options):
        status = main(["gate", str(saved(run, tmp_path / "run")), f"--policy={tmp_path / 'policy.toml'}", *options])
        assert status == int(verdict != "pass")
        return capsys.readouterr().out

    (tmp_path / "list.toml").write_text(format_must_pass(ENTRIES))
    (tmp_path / "policy.toml").write_text('extends = "ci"\nname = "mine"\nmust_pass = "list.toml"')
    data, terminal, markdown = json.loads(printed("--json")), printed(), printed("--markdown")
    page = html.unescape(index_page([run], load_policy(str(tmp_path / "policy.toml"))))
    findings = [finding for generation in data["generations"] for finding in generation["findings"]]
    texts = [finding["text"] for finding in findings if finding["at_best"] == "too little evidence"]
    assert (data["verdict"], re.search('id="verdict">(.*?)<', page)[1], len(texts)) == (verdict, word, gaps)
    assert all(f": {verdict} (simulated)" in output.splitlines()[0] for output in (terminal, markdown))
    header = page.partition("</header>")[0]
    assert all(text in output for text in texts for output in (terminal, markdown, header))
