"""`index.html`: one page without scripts."""

import time
from collections.abc import Sequence
from pathlib import Path

from ascend_hil.files import write_whole
from ascend_hil.gate.decide import decide
from ascend_hil.gate.must_pass import load_must_pass
from ascend_hil.gate.policy import Policy
from ascend_hil.gate.policy_files import load_policy
from ascend_hil.record.model import Run
from ascend_hil.report import index_details, index_measurements, index_verdict
from ascend_hil.report.gate_output import headline
from ascend_hil.report.templates import render

INDEX_NAME = "index.html"


def default_policy(runs: Sequence[Run]) -> str:
    return "release" if any(not node.simulated for run in runs for node in run.nodes) else "ci"


def write_index(
    runs: Sequence[Run],
    out_folder: Path,
    policy: Policy | None = None,
    pages: Sequence[Path] = (),
    now: float | None = None,
) -> Path:
    """`pages` are the Allure pages beside it. `now` is the time of the verdict."""
    write_whole(out_folder / INDEX_NAME, index_page(runs, policy, pages, now))
    return out_folder / INDEX_NAME


def index_page(
    runs: Sequence[Run], policy: Policy | None = None, pages: Sequence[Path] = (), now: float | None = None
) -> str:
    policy = policy or load_policy(default_policy(runs))
    decision = decide(runs, policy, load_must_pass(Path(policy.must_pass)), time.time() if now is None else now)
    checks = [check for run in runs for check in run.checks]
    sections = [
        index_verdict.header(runs, decision),
        index_verdict.cards(runs, decision, {page.stem for page in pages}),
        index_verdict.areas(runs, checks),
        index_details.failures(runs),
        index_verdict.findings(decision),
        index_details.open_defects(runs),
        index_details.not_judged(checks),
        index_details.stack(runs),
        index_measurements.against_limits(checks),
        index_measurements.by_token(checks),
        index_details.run_list(runs),
    ]
    return render(INDEX_NAME, headline=headline(decision), sections=sections)
