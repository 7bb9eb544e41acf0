"""The life cycle of a run: its header, its plan, the trial of its node, and its summary."""

import contextlib
import json
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

import pytest

from ascend_hil.defects import KnownDefect
from ascend_hil.errors import HilError
from ascend_hil.files import write_whole
from ascend_hil.gate.must_pass import OUR_LIST, load_must_pass
from ascend_hil.gate.readiness import node_question
from ascend_hil.lab.screening import give_up_bad_devices, prove_forking
from ascend_hil.lab.settings import spell_devices
from ascend_hil.models.checkpoint import read_checkpoint, refuse_too_big
from ascend_hil.plugin import allure, run_folder
from ascend_hil.plugin.estimates import Estimates, preview_lines
from ascend_hil.plugin.recording import Recorder
from ascend_hil.plugin.selection import Selection
from ascend_hil.plugin.state import PLANNED, Session
from ascend_hil.plugin.workers import GroupScheduling
from ascend_hil.ranks.failures import RankFailure
from ascend_hil.ranks.program import imports_of
from ascend_hil.record.model import FAILURES, RECIPE, Check, Needs, Outcome, Subject
from ascend_hil.report.index import write_index
from ascend_hil.report.terminal import summary_lines
from ascend_hil.subjects.megatron import untried_lines
from ascend_hil.text import count
from ascend_hil.training.setups import MegatronSetup
from ascend_hil.validation import from_json, to_json

_PLAN = ".plan.json"
_RED = FAILURES | {Outcome.NOT_RUN, Outcome.INTERRUPTED}
_ORDERLY_ENDS = (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)


class WorkerReport:
    """xdist tells its controller only the ids that were collected, so the workers leave the plan in a file."""

    def __init__(self, session: Session, selection: Selection) -> None:
        self._path = session.folder / _PLAN
        self._selection = selection

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        refusal = self._selection.refusal
        plan = {"checks": to_json(_planned(session.items)), "refusal": refusal and [refusal.cause, refusal.remedy]}
        write_whole(self._path, json.dumps(plan))


class RunLifecycle:
    def __init__(self, config: pytest.Config, session: Session, selection: Selection, recorder: Recorder) -> None:
        self._config = config
        self._lab = session.lab
        self._subjects = session.subjects
        self._defects = session.defects
        self._selection = selection
        self._recorder = recorder
        self._opened = False
        self._shown_folder = recorder.folder
        self._closing_lines: list[str] = []
        self._header = self._describe_node()

    def _describe_node(self) -> list[str]:
        if self._lab.simulates:
            why = " (this machine has no trace of Ascend)" if self._lab.settings.node == "auto" else ""
            return [f"ascend-hil: SIMULATED {', '.join(self._lab.generations).upper()}{why}; nothing runs on hardware"]
        node = self._lab.own_node
        pool = self._lab.site(node.generation).pool
        self._recorder.run.nodes = self._lab.found_nodes
        kind = f"SIMULATED (profile {node.profile})" if node.simulated else "hardware"
        return [
            f"ascend-hil: {kind} {node.generation.upper()}, {node.soc_name}, driver {node.driver_version}, "
            f"CANN {node.cann_version}; using devices {spell_devices([each.logical_id for each in pool.devices])}",
            *pool.notes(),
        ]

    @pytest.hookimpl(trylast=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._pytest = session
        self._say(self._header)
        if removed := self._lab.removed_variables:
            self._say([f"ranks do not inherit {', '.join(removed)}: each launch is a job of its own"])

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_make_scheduler(self, config: pytest.Config, log: Any) -> GroupScheduling | None:
        if config.option.review_of:  # its first checks are the likeliest to fail
            return GroupScheduling(config, log, self._recorder.check, None)
        if self._lab.simulates or config.option.dist != "worksteal":
            return None  # stealing keeps the cores busy where devices are free; another --dist is the user's choice
        return GroupScheduling(config, log, self._recorder.check, Estimates.for_run(self._lab))

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["ascend_hil"] = {
            "folder": str(self._recorder.folder),
            "servers": str(self._lab.helpers.servers),
            "subjects": to_json(self._subjects),
            "node": None if self._lab.simulates else to_json(self._lab.own_node),
        }

    @pytest.hookimpl(trylast=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        checks = _planned(session.items)
        if not self._config.option.collectonly:
            self._begin(checks, self._selection.refusal)
        elif self._selection.refusal and not session.testsfailed:
            raise pytest.UsageError(str(self._selection.refusal))
        if self._config.option.plan_json:
            write_whole(Path(self._config.option.plan_json), json.dumps(to_json(list(checks.values()))))
        if self._config.option.preview:
            self._prepare_nodes(checks)
            self._warn_about_the_stack(list(checks.values()))
            self._say(preview_lines(self._lab, list(checks.values()), self._config.getoption("numprocesses", None)))

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self) -> None:
        if not self._opened:
            plan = json.loads((self._recorder.folder / _PLAN).read_text())
            checks = {node_id: from_json(Check, check) for node_id, check in plan["checks"].items()}
            self._begin(checks, plan["refusal"] and HilError(*plan["refusal"]))

    def _begin(self, checks: dict[str, Check], refusal: HilError | None) -> None:
        if refusal and not self._recorder.run.errors:
            raise pytest.UsageError(str(refusal))
        self._prepare_nodes(checks)
        self._recorder.plan(checks)
        self._ask_about_the_node(checks)
        try:
            self._recorder.open(self._pytest)
        except HilError as error:
            raise pytest.UsageError(str(error)) from None
        self._opened = True
        self._warn_about_the_stack(list(checks.values()))
        if not self._config.option.run_dir and run_folder.point_latest_at(self._recorder.folder):
            self._shown_folder = run_folder.LATEST
        self._try_the_node([check.needs for check in checks.values()])
        self._import_megatron_early(checks)

    def _import_megatron_early(self, checks: dict[str, Check]) -> None:
        """It is the longest import, and one process leaves a core idle. A trace would count it for the wrong check."""
        is_alone = not (self._config.pluginmanager.has_plugin("dsession") or self._config.getoption("marks", None))
        first = next((check for check in checks.values() if check.area == "megatron"), None)
        if first and is_alone and self._lab.simulates:
            node = self._lab.site(first.generation).environment
            self._lab.helpers.start_importing(imports_of(MegatronSetup.programs.train), node)

    def _warn_about_the_stack(self, checks: Sequence[Check]) -> None:
        self._say([*_fixed_defect_lines(self._defects, checks, self._subjects), *untried_lines(checks, self._subjects)])

    def _ask_about_the_node(self, checks: dict[str, Check]) -> None:
        """For a quick run, and a standard one on a found node. A review or a recipe has its own question."""
        lab, run = self._lab, self._recorder.run
        is_first_look = run.level == "quick" or (run.level == "standard" and not lab.simulates)
        is_for_a_job = any(check.area == RECIPE for check in checks.values())
        if is_first_look and not (run.question or run.review_of or is_for_a_job or self._config.option.complete):
            generations = sorted({check.generation for check in checks.values()})
            must_pass = load_must_pass(OUR_LIST)
            run.question = node_question(must_pass, generations, not lab.is_simulated, cluster=lab.cluster is not None)

    def _try_the_node(self, needs: Sequence[Needs]) -> None:
        run, uses_devices = self._recorder.run, any(each.devices for each in needs)
        if not (self._lab.simulates or self._lab.cluster):
            run.fork_failure = prove_forking(self._lab, on_devices=uses_devices)
            if any(each.every_device for each in needs) and (
                bad := give_up_bad_devices(self._lab, self._recorder.folder)
            ):
                self._say([f"device {device} is left out of the other checks: {why}" for device, why in bad.items()])
                if run.fork_failure:  # the proof may have met one of them
                    self._lab.helpers.resume_forking()
                    run.fork_failure = prove_forking(self._lab, on_devices=True)
        if run.fork_failure:
            self._say([f"ascend-hil: ranks are spawned, which is slower, because forking failed: {run.fork_failure}"])
        if uses_devices:
            run.start_method = "fork" if self._lab.helpers.forks_ranks else "spawn"

    def _prepare_nodes(self, checks: dict[str, Check]) -> None:
        try:
            for generation in sorted({check.generation for check in checks.values()}):
                pool = self._lab.pool(generation)
                if self._lab.settings.model:
                    refuse_too_big(read_checkpoint(self._lab.settings.model), pool.devices)
                if self._lab.simulates:
                    self._say([f"{generation.upper()}: {note}" for note in pool.notes()])
                if not (self._config.option.preview or self._config.pluginmanager.has_plugin("dsession")):
                    self._lab.site(generation)  # so that a node that cannot be probed is one error
        except (HilError, RankFailure) as error:
            raise pytest.UsageError(str(error)) from None

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self._recorder.add_error(f"interrupted: {str(excinfo.value) or 'Ctrl-C'}")

    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self._recorder.add_error(f"internal error: {excinfo.exconly()}")

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        folder, run = self._recorder.folder, self._recorder.run
        if self._config.option.collectonly:
            return
        (folder / _PLAN).unlink(missing_ok=True)
        if not self._opened:
            return
        finished = all(check.started is not None and check.outcome is not Outcome.INTERRUPTED for check in run.checks)
        self._recorder.close(complete=finished and session.exitstatus in _ORDERLY_ENDS and not run.errors)
        self._closing_lines = summary_lines(run, self._shown_folder)
        problem = self._recorder.failed_write or self._write_pages()
        if problem:
            self._closing_lines.append(f"ERROR: {problem}")
        # The record decides: pytest counts a check that did not run as skipped, and a plugin can rewrite its reports.
        if session.exitstatus == pytest.ExitCode.OK and (problem or any(c.outcome in _RED for c in run.checks)):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def _write_pages(self) -> HilError | None:
        folder, run = self._recorder.folder, self._recorder.run
        try:
            allure.write_results(run, folder)
            index = write_index([run], folder)
        except HilError as error:
            return error
        except OSError as error:
            return HilError(f"cannot write the pages in {folder}: {error.strerror}", "The record itself is saved.")
        shown = self._shown_folder
        self._closing_lines.append(f"Report: {shown / index.name} (for Allure's pages: ascend-hil report {shown})")
        return None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> Generator[None]:
        yield
        if self._closing_lines:
            terminalreporter.section("ascend-hil")
            self._say(self._closing_lines)

    def pytest_unconfigure(self) -> None:
        """A refused run leaves no folder, and `reports/latest` still names the last real one."""
        if self._opened or self._config.option.collectonly:
            return
        for made in (self._recorder.folder / "allure-results", self._recorder.folder / "logs", self._recorder.folder):
            with contextlib.suppress(OSError):
                made.rmdir()

    def _say(self, lines: Sequence[str]) -> None:
        if terminal := self._config.pluginmanager.get_plugin("terminalreporter"):
            for line in lines:
                terminal.write_line(line)


def _planned(items: Sequence[pytest.Item]) -> dict[str, Check]:
    return {item.nodeid: item.stash[PLANNED] for item in items if PLANNED in item.stash}


def _fixed_defect_lines(
    defects: Sequence[KnownDefect], checks: Sequence[Check], subjects: Sequence[Subject]
) -> list[str]:
    """Said before the run, so that nobody takes an old release's failures for a broken node."""
    present = [defect for defect in defects if not defect.open and defect.present_in(subjects)]
    shown = [defect for defect in present if any(defect.shows_in(check.id) for check in checks)]
    if not shown:
        return []
    failing = {check.id for check in checks if any(defect.shows_in(check.id) for defect in shown)}
    releases = "; ".join(sorted({defect.fixed_in or "" for defect in shown}))
    return [
        f"ascend-hil: this stack has {count(len(shown), 'defect')} that upstream has fixed, "
        f"so up to {count(len(failing), 'check')} will fail by design",
        f"  fixed in: {releases}",
    ]
