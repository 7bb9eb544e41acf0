"""The plugin's entry point, which conftest.py names. It sets up a run only when the suites are selected."""

import contextlib
import sys
import sysconfig
import time
from collections.abc import Generator
from pathlib import Path

import pytest

from ascend_hil import __version__
from ascend_hil.defects import load_defects
from ascend_hil.errors import HilError
from ascend_hil.lab.lab import Lab
from ascend_hil.lab.settings import profiles_to_simulate
from ascend_hil.models.checkpoint import read_checkpoint
from ascend_hil.node.model import Node
from ascend_hil.paths import root
from ascend_hil.plugin import allure, completion, options, run_folder, workers
from ascend_hil.plugin.judging import Judge
from ascend_hil.plugin.lifecycle import RunLifecycle, WorkerReport
from ascend_hil.plugin.recording import Recorder
from ascend_hil.plugin.selection import Selection
from ascend_hil.plugin.state import SESSION, Session, is_worker
from ascend_hil.ranks.failures import RankFailure
from ascend_hil.ranks.processes import die_with_parent, interrupt_on_signals
from ascend_hil.record.arguments import harmless_arguments
from ascend_hil.record.model import Run, Subject
from ascend_hil.simulation import describe_simulated_subjects, prepare_device
from ascend_hil.subjects.checkouts import checkout_commit, checkout_is_dirty
from ascend_hil.subjects.digests import suite_digest
from ascend_hil.subjects.lookup import Subjects
from ascend_hil.subjects.packages import locate
from ascend_hil.subjects.pin_status import judge_stack, with_stand_ins
from ascend_hil.subjects.provenance import describe_subjects
from ascend_hil.subjects.requirements import require_verl
from ascend_hil.validation import from_json


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    options.add_options(parser)
    allure.add_options(parser, pluginmanager)


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> None:
    options.unregister_autoloaded(config)
    completion.register(config)
    if config.option.preview:
        config.option.collectonly = True
        config.option.verbose = -3  # no list of ids
    if _runs_suites(config) and workers.left_to_us(config):
        with contextlib.suppress(HilError):  # as below
            config.option.numprocesses = workers.default_workers(options.settings_from(config))


@pytest.hookimpl(wrapper=True, optionalhook=True)
def pytest_xdist_auto_num_workers(config: pytest.Config) -> Generator[None, int, int]:
    cores = yield
    try:
        return workers.auto_workers(cores, options.settings_from(config)) if _runs_suites(config) else cores
    except HilError:
        return 1  # pytest_configure meets the same problem, and refuses the run with the first thing that is broken


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    if not _runs_suites(config):
        return
    if sys.flags.optimize:
        raise pytest.UsageError(
            "Python is removing asserts, so checks could not fail. Unset PYTHONOPTIMIZE, and leave out -O."
        )
    try:
        if is_worker(config):
            _configure_worker(config)
        else:
            _configure_controller(config)
    except (HilError, RankFailure) as error:
        raise pytest.UsageError(str(error)) from None


def _runs_suites(config: pytest.Config) -> bool:
    suites = root() / "suites"
    paths = [(config.invocation_params.dir / argument.partition("::")[0]).resolve() for argument in config.args]
    informational = config.option.help or config.option.markers or config.option.version
    return not informational and any(path.is_relative_to(suites) or suites.is_relative_to(path) for path in paths)


def _configure_controller(config: pytest.Config) -> None:
    interrupt_on_signals()
    options.join_folders_to_their_options(config)
    settings = options.settings_from(config)
    if settings.model:
        read_checkpoint(settings.model, locate("transformers", settings.search_path))
    lab = Lab(settings, profiles_to_simulate(settings))
    config.add_cleanup(lab.close)
    listing = config.option.collectonly
    if lab.simulates and not listing:
        prepare_device()  # refuse now what would otherwise fail every check
        lab.warm_up()
    subjects = (describe_simulated_subjects if lab.simulates else describe_subjects)(lab.settings.search_path)
    subjects = with_stand_ins(settings.stack, subjects)
    if not listing:
        require_verl(Subjects(subjects, ()))
    run = Run(
        id=run_folder.new_run_id(),
        suite_version=__version__,
        suite_commit=checkout_commit(root()),
        suite_dirty=checkout_is_dirty(root(), root()),
        suite_digest=suite_digest(),
        python=sysconfig.get_python_version(),
        started=time.time(),
        arguments=tuple(harmless_arguments(options.effective_arguments(config))),
        level=lab.settings.level,
        model=str(settings.model) if settings.model else None,
        subjects=subjects,
        stack=judge_stack(lab.settings.stack, subjects),
        review_of=config.option.review_of,
    )
    run = completion.continued(config, run, lab)
    given = config.option.run_dir
    folder = (Path(given).expanduser() if given else run_folder.RUNS / run.id).absolute()
    session = Session(lab, folder, subjects, load_defects(root() / "suites"))
    selection = _register_shared_parts(config, session)
    recorder = Recorder(session, run)
    config.pluginmanager.register(recorder)
    config.pluginmanager.register(RunLifecycle(config, session, selection, recorder))
    if not listing:
        lab.warm_up()  # a found node has been probed by now
        run_folder.prepare(folder)
    allure.configure(config, folder)


def _configure_worker(config: pytest.Config) -> None:
    die_with_parent()  # its ranks then die too, as they do with a single pytest
    given = config.workerinput["ascend_hil"]  # type: ignore[attr-defined]
    settings = options.settings_from(config)
    probed = given["node"] and from_json(Node, given["node"])
    lab = Lab(settings, profiles_to_simulate(settings), probed, given["folder"], Path(given["servers"]))
    config.add_cleanup(lab.close)
    subjects = tuple(from_json(Subject, subject) for subject in given["subjects"])
    session = Session(lab, Path(given["folder"]), subjects, load_defects(root() / "suites"))
    selection = _register_shared_parts(config, session)
    config.pluginmanager.register(WorkerReport(session, selection))
    allure.configure(config, session.folder)


def _register_shared_parts(config: pytest.Config, session: Session) -> Selection:
    config.stash[SESSION] = session
    selection = Selection(session.lab)
    config.pluginmanager.register(selection)
    config.pluginmanager.register(Judge(session))
    return selection
