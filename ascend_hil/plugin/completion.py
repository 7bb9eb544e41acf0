"""`--complete=RUN`: run what earlier runs have no result for, with their options."""

import argparse
import dataclasses
import shlex
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

import pytest

from ascend_hil.errors import HilError
from ascend_hil.gate.admission import never_counts
from ascend_hil.gate.consistency import conditions_of, differences, mixed_commits, optional_subjects, remaining
from ascend_hil.gate.must_pass import load_must_pass
from ascend_hil.gate.policy import load_policy
from ascend_hil.lab.lab import Lab
from ascend_hil.plugin.options import effective_arguments
from ascend_hil.plugin.selection import Selection
from ascend_hil.plugin.state import PLANNED, is_worker
from ascend_hil.record.model import FAILURES, LEVELS, Run
from ascend_hil.record.sources import distinct, open_run
from ascend_hil.text import count, one_line

# Not --ray: a run attaches to a cluster only when its own command line names it.
_INHERITED: dict[str, dict[str, Any]] = {
    **{name: {} for name in ("node", "verl", "slime", "stack", "devices", "model")},
    "level": {"choices": LEVELS},
    "deadline_scale": {"type": float},
}
_PATHS = ("verl", "slime")
_WORKER_KEY = "ascend_hil_complete"


def register(config: pytest.Config) -> None:
    """Call this before the options become settings."""
    if not config.option.complete:
        return
    # The workers get the controller's paths, because `reports/latest` moves when this run begins.
    names = config.workerinput[_WORKER_KEY] if is_worker(config) else config.option.complete  # type: ignore[attr-defined]
    try:
        config.pluginmanager.register(
            CompletionPlugin(config, distinct(Path(name).expanduser() for name in names)), __name__
        )
    except HilError as error:
        raise pytest.UsageError(f"--complete: {error}") from None


def continued(config: pytest.Config, run: Run, lab: Lab) -> Run:
    """The new run, with the options that it inherits among its arguments."""
    completion = config.pluginmanager.get_plugin(__name__)
    if not isinstance(completion, CompletionPlugin):
        return run
    nodes = tuple(lab.site(name).node for name in lab.generations) if lab.simulates else lab.found_nodes
    for earlier in completion.runs:
        refuse_other_conditions(earlier, dataclasses.replace(run, nodes=nodes))
    return dataclasses.replace(run, arguments=(*completion.inherited, *run.arguments))


def refuse_other_conditions(earlier: Run, run: Run) -> None:
    """Refuse now what the gate would not merge after hours of running."""
    generations = sorted({node.generation for node in run.nodes})
    simulated, policy = any(node.simulated for node in run.nodes), load_policy("release")
    start = f"--complete cannot complete the run {one_line(earlier.id)}"
    if remark := next(never_counts(earlier), None):
        raise HilError(f"{start}, because no policy accepts it ({remark.kind})", "Make a new run without --complete.")
    theirs = sorted({check.generation for check in earlier.checks})
    if not theirs:
        raise HilError(f"{start}, because it has no check", "Make a new run without --complete.")
    if not set(theirs) & set(generations):
        cause = f"{start}: it is for {', '.join(theirs).upper()}, and this node is {', '.join(generations).upper()}"
        raise HilError(cause, "Complete it on a node of its generation.")
    if any(node.simulated != simulated for node in earlier.nodes):
        kinds = ("on hardware", "simulated") if simulated else ("simulated", "on hardware")
        raise HilError(f"{start}: it was {kinds[0]}, and this run is {kinds[1]}", "Use the same kind of node.")
    both = [earlier, run]
    if mixed := next((f for f in mixed_commits(both, both, policy) if not f.at_best.is_yes), None):
        remedy = "Use the code that it tested (see --verl and --slime), or make a new run without --complete."
        raise HilError(f"{start}: {one_line(mixed.text)}", remedy)
    optional = optional_subjects(load_must_pass(Path(policy.must_pass)))
    for generation in (node.generation for node in earlier.nodes if node.generation in generations):
        if found := differences(*(conditions_of(each, generation, optional) for each in both)):
            remedy = "Use a node, model and stack like its own, or make a new run without --complete."
            raise HilError(f"{start}: {one_line('; '.join(found))}", remedy)


def inherited_options(runs: Sequence[Run]) -> dict[str, Any]:
    """Those of the latest run that has each. A checkout that is not here is left out; the code is compared anyway."""
    found: dict[str, Any] = {}
    for run in sorted(runs, key=lambda run: run.started):
        found |= _given([*run.arguments, f"--level={run.level}", *([f"--model={run.model}"] if run.model else [])])
    return {name: value for name, value in found.items() if name not in _PATHS or Path(value).expanduser().is_dir()}


def _given(arguments: Sequence[str]) -> dict[str, Any]:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    for name, rules in _INHERITED.items():
        parser.add_argument(_flag(name), **rules)
    try:
        options, _ = parser.parse_known_args(arguments)
    except argparse.ArgumentError as error:
        raise HilError(f"the record's options are not valid: {one_line(str(error))}", "Copy the run again.") from None
    return {name: value for name, value in vars(options).items() if value is not None}


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


class CompletionPlugin:
    def __init__(self, config: pytest.Config, paths: Sequence[Path]) -> None:
        self.runs = [open_run(path) for path in paths]
        self._paths = [str(path.resolve()) for path in paths]
        option, given = config.option, _given(effective_arguments(config))
        self._only_planned = not (option.markexpr or option.keyword or option.file_or_dir or "level" in given)
        taken = {name: value for name, value in inherited_options(self.runs).items() if name not in given}
        self.inherited = tuple(f"{_flag(name)}={value}" for name, value in taken.items())
        vars(option).update(taken)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        names = ", ".join(run.id for run in self.runs)
        lines = [f"ascend-hil: completing {names}, with {shlex.join(self.inherited) or 'the options given here'}"]
        if failed := {check.id for run in self.runs for check in run.checks if check.outcome in FAILURES}:
            lines.append(f"{count(len(failed), 'check')} failed there and will not run again: a failure stays")
        if terminal := session.config.pluginmanager.get_plugin("terminalreporter"):
            for line in lines:
                terminal.write_line(one_line(line, 1000))

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[_WORKER_KEY] = self._paths

    @pytest.hookimpl(wrapper=True, tryfirst=True)  # the outermost wrapper, so that Selection has finished
    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> Generator[None]:
        yield
        checks = {item: item.stash[PLANNED] for item in items if PLANNED in item.stash}
        wanted = remaining(self.runs, list(checks.values()), self._only_planned)
        done = {item for item, check in checks.items() if check.id not in wanted}
        config.hook.pytest_deselected(items=list(done))
        items[:] = [item for item in items if item not in done]
        if checks and not wanted:
            [selection] = (plugin for plugin in config.pluginmanager.get_plugins() if isinstance(plugin, Selection))
            selection.refusal = HilError(
                "--complete has nothing to run: each selected check of that run's generations has a result",
                "To add checks that the run did not select, name them with -m or --level.",
            )
