"""`ascend-hil recipe`: will this job train correctly on this stack?"""

import argparse
import importlib.util
import json
import os
import sys
from dataclasses import replace
from pathlib import Path

from ascend_hil.errors import HilError

if importlib.util.find_spec("hydra") is None:  # it comes with verl
    raise HilError("this Python has no Hydra, and so no verl", "Run this where the job will run, or after `make sim`.")

from functools import partial

from ascend_hil.cli.run import pytest_arguments
from ascend_hil.defects import load_defects
from ascend_hil.doctor.variables import harmless_environment
from ascend_hil.files import MIB, decode, read_text
from ascend_hil.lab.settings import Settings, package_folder, parse_devices, profiles_to_simulate
from ascend_hil.models.checkpoint import MOST_RANKS, OF_AN_AUDIT, read_checkpoint, refuse_too_big
from ascend_hil.models.published import published
from ascend_hil.node import smi
from ascend_hil.node.generations import OTHER
from ascend_hil.node.profile import Profile
from ascend_hil.paths import root, temporary_dir
from ascend_hil.recipe.acceptance import completed_by_transformers, require_accepted
from ascend_hil.recipe.answer import RecipeAnswer, answer_from, record_without_a_run, screen
from ascend_hil.recipe.composing import job_from
from ascend_hil.recipe.defect_matches import Catalogue
from ascend_hil.recipe.job import CONFIG_NAMES
from ascend_hil.recipe.paste import Paste, read_paste
from ascend_hil.recipe.reading import JobRequest, read
from ascend_hil.recipe.running import run_checks
from ascend_hil.recipe.users_model import ModelReader
from ascend_hil.recipe.values import without_secrets
from ascend_hil.record.store import load_run
from ascend_hil.simulation import describe_simulated_subjects
from ascend_hil.subjects.packages import locate
from ascend_hil.subjects.provenance import describe_subjects
from ascend_hil.validation import to_json

_PASSED_ON = ("node", "devices", "verl")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "overrides", nargs="*", metavar="OVERRIDE", help="as for verl.trainer.main_ppo; they come after those of --from"
    )
    add("--from", dest="source", metavar="FILE", help="a config, a list of overrides or a command; - is standard input")
    add("--like", metavar="NAME", help="the published model that yours is like, where its config.json is not here")
    add("--model", metavar="PATH", help="your model's checkpoint; its first layers take the step at your learning rate")
    add("--trainer", choices=CONFIG_NAMES, help="whose overrides these are (default: as their keys show)")
    add("--entry", metavar="MODULE", help="the job's own entry point, as for python -m (default: as its command shows)")
    add("--static", action="store_true", help="only read the config; run nothing")
    add("--json", action="store_true", help="print JSON")
    add("--node", default="auto", metavar="auto|real|sim|PROFILE", help="auto simulates an A5 where there is no Ascend")
    add("--devices", metavar="IDS", help="the logical ids that this run may use, as in 8-11 or 8,9")
    add("--verl", metavar="PATH", help="the folder that holds the verl package (default: what is importable)")
    add("--run-dir", metavar="DIR", help="where the record goes (default: reports/runs/<time>-<id>)")
    add("--config-name", "-cn", help=argparse.SUPPRESS)  # Hydra's, for those who keep the rest of their command
    add("--config-path", "-cp", help=argparse.SUPPRESS)


def run(args: argparse.Namespace) -> int:
    answer = _answer(args)
    print(json.dumps(to_json(answer), indent=1) if args.json else screen(answer))
    return answer.exit_status


def _answer(args: argparse.Namespace) -> RecipeAnswer:
    devices = None if args.devices is None else parse_devices(args.devices)
    settings = Settings(node=args.node, verl=package_folder("verl", args.verl), devices=devices)
    profiles = profiles_to_simulate(settings)
    request = _request(args, settings, profiles)
    found = read(request, min(len(devices), MOST_RANKS) if devices else MOST_RANKS, simulated=bool(profiles))
    if found.plan:
        require_accepted(request.job, settings)
    if args.static or not found.plan:
        return answer_from(record_without_a_run(found), None)
    temporary_dir()
    options = [f"--{name}={getattr(args, name)}" for name in _PASSED_ON if getattr(args, name) not in (None, "auto")]
    run_dir = [f"--run-dir={args.run_dir}"] if args.run_dir else []
    command = ["ascend-hil", "recipe", *options, *request.arguments()]
    folder = run_checks(request, pytest_arguments([*options, *run_dir]), command)
    return answer_from(load_run(folder), folder)


def _request(args: argparse.Namespace, settings: Settings, profiles: tuple[Profile, ...]) -> JobRequest:
    """The user's own values go no further than this function."""
    like, paste = published(args.like) if args.like else None, _paste(args)
    paste = replace(paste, entry=args.entry or paste.entry)
    flags = {"--config-name": args.config_name, "--config-path": args.config_path}
    more = [*(f"{flag}={value}" for flag, value in flags.items() if value), *args.overrides]
    given = job_from(_configs(settings), paste, more, args.trainer)
    job = without_secrets(given, os.environ)
    transformers = locate("transformers", settings.search_path)
    reader = ModelReader(transformers, partial(completed_by_transformers, settings))
    weights = read_checkpoint(Path(args.model), transformers) if args.model else None
    if weights:
        refuse_too_big(weights, (), OF_AN_AUDIT)
    shape, critic = reader.of_job(given, like, weights)
    subjects = (describe_simulated_subjects if profiles else describe_subjects)(settings.search_path)
    catalogue = Catalogue(load_defects(root() / "suites"), subjects, shape, _generation(profiles), critic, weights)
    return JobRequest(job, catalogue, paste.notes, harmless_environment(os.environ))


def _generation(profiles: tuple[Profile, ...]) -> str:
    if profiles:
        return profiles[-1].generation
    try:
        return smi.read_info().generation
    except HilError:  # --static needs no device
        return OTHER


def _paste(args: argparse.Namespace) -> Paste:
    if args.source is None:
        if not args.overrides:
            raise HilError("there is no recipe", "Give its overrides, or --from with a file or - for standard input.")
        return Paste()
    if args.source != "-":
        return read_paste(read_text(Path(args.source).expanduser(), "recipe"))
    raw = sys.stdin.buffer.read(MIB + 1)
    if len(raw) > MIB:
        raise HilError("the input is larger than 1 MiB", "Give only the command or the config.")
    return read_paste(decode(raw))


def _configs(settings: Settings) -> Path:
    verl = locate("verl", settings.search_path)
    if verl is None:
        raise HilError("verl is not importable", "Run `make sim`, install it, or name a checkout with --verl=PATH.")
    return verl / "trainer" / "config"
