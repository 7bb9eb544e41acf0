"""`ascend-hil recipe`: will this job train correctly on this stack?"""

import argparse
import importlib.util
import json
import os
import sys
from pathlib import Path

from ascend_hil.errors import HilError

if importlib.util.find_spec("hydra") is None:  # it comes with verl
    raise HilError("this Python has no Hydra, and so no verl", "Run this where the job will run, or after `make sim`.")

from ascend_hil.cli.run import pytest_arguments
from ascend_hil.defects import load_defects
from ascend_hil.files import MIB, decode, read_text
from ascend_hil.lab.choice import profiles_to_simulate
from ascend_hil.lab.settings import Settings, package_folder, parse_devices
from ascend_hil.node import smi
from ascend_hil.node.generations import OTHER
from ascend_hil.node.profile import Profile
from ascend_hil.paths import root, temporary_dir
from ascend_hil.plugin import autoload
from ascend_hil.recipe.acceptance import require_accepted
from ascend_hil.recipe.answer import Answer, Verdict
from ascend_hil.recipe.composing import job_from
from ascend_hil.recipe.encounters import Catalogue
from ascend_hil.recipe.job import CONFIG_NAMES, Job
from ascend_hil.recipe.keys import can_matter
from ascend_hil.recipe.paste import Paste, read_paste
from ascend_hil.recipe.reading import overrides, read
from ascend_hil.recipe.roles import policy_of
from ascend_hil.recipe.running import Inquiry, run_checks
from ascend_hil.recipe.screen import screen
from ascend_hil.recipe.shapes import PUBLISHED, published, shape_at
from ascend_hil.report.redact import Redactor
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
    add("--like", metavar="SIZE", help=f"the model's shape, in place of its config.json: {', '.join(PUBLISHED)}")
    add("--trainer", choices=CONFIG_NAMES, help="whose overrides these are (default: as their keys show)")
    add("--static", action="store_true", help="only read the config; run nothing")
    add("--json", action="store_true", help="print JSON")
    add("--node", default="auto", metavar="auto|real|sim|PROFILE", help="auto simulates an A5 where there is no Ascend")
    add("--devices", metavar="IDS", help="the logical ids that this run may use, as in 8-11 or 8,9")
    add("--verl", metavar="PATH", help="the folder that holds the verl package (default: what is importable)")
    add("--run-dir", metavar="DIR", help="where the record goes (default: reports/runs/<time>-<id>)")
    add("--config-name", "-cn", help=argparse.SUPPRESS)  # Hydra's, for those who keep the rest of their command
    add("--config-path", "-cp", help=argparse.SUPPRESS)


def run(args: argparse.Namespace) -> int:
    redactor = Redactor(os.environ)
    try:
        answer = _answer(args)
    except HilError as error:
        raise HilError(redactor.text(error.cause), redactor.text(error.remedy)) from None
    print(json.dumps(to_json(answer), indent=1) if args.json else screen(answer))
    return answer.exit_status


def _answer(args: argparse.Namespace) -> Answer:
    devices = None if args.devices is None else parse_devices(args.devices)
    settings = Settings(node=args.node, verl=package_folder("verl", args.verl), devices=devices)
    profiles, like, paste = profiles_to_simulate(settings), args.like and published(args.like), _paste(args)
    more = [*([f"--config-name={args.config_name}"] if args.config_name else []), *args.overrides]
    job = job_from(_configs(settings), paste, more, args.trainer, has_shape=bool(like))
    subjects = (describe_simulated_subjects if profiles else describe_subjects)(settings.search_path)
    shape = like or shape_at(str(policy_of(job).get("model.path")))
    catalogue = Catalogue(load_defects(root() / "suites"), subjects, shape, _generation(profiles))
    answer = read(job, catalogue)
    answer.notes += paste.notes
    if answer.verdict is Verdict.CANNOT_CHECK:
        return answer
    require_accepted(job, settings)
    if args.static:
        answer.not_checked.insert(0, "all that only a run shows: leave out --static")
        answer.change_note = "Not tried." if answer.change else ""
        return answer
    temporary_dir()
    os.environ[autoload.VARIABLE] = "1"
    options = [f"--{name}={getattr(args, name)}" for name in _PASSED_ON if getattr(args, name) not in (None, "auto")]
    own = [f"--run-dir={args.run_dir}"] if args.run_dir else []
    one_node = ["-m", profiles[-1].generation] if profiles else []
    run_checks(
        Inquiry(job, catalogue, answer, _command(job, args, options)), pytest_arguments([*options, *own, *one_node])
    )
    return answer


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


def _command(job: Job, args: argparse.Namespace, options: list[str]) -> list[str]:
    """For the record, which needs no path of the user's data and no variable of theirs."""
    settings = {key: value for key, value in job.settings.items() if can_matter(key)}
    like = [f"--like={args.like}"] if args.like else []
    return ["ascend-hil", "recipe", *options, *like, f"--trainer={job.trainer}", *job.groups, *overrides(job, settings)]
