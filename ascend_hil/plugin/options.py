"""pytest's options, the Settings that they become, and the one option that pytest 8.3 lacks."""

import argparse
import dataclasses
import math
import os
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path

import pytest

from ascend_hil.lab.settings import Settings, package_folder, parse_devices, spell_devices
from ascend_hil.record.model import LEVELS

AUTOLOAD_VARIABLE = "PYTEST_DISABLE_PLUGIN_AUTOLOAD"
_CAN_DISABLE_AUTOLOAD = pytest.version_tuple >= (8, 4)


def add_options(parser: pytest.Parser) -> None:
    add = parser.getgroup("ascend-hil", "ascend-hil (write --option=PATH, with the =)").addoption
    add("--node", default="auto", metavar="auto|real|sim|PROFILE", help="auto simulates only where there is no Ascend")
    add("--level", default="standard", choices=LEVELS, help="each level includes the one before (default: standard)")
    add("--verl", metavar="PATH", help="the folder that holds the verl package (default: what is importable)")
    add("--slime", metavar="PATH", help="a slime checkout (default: what is importable)")
    add("--stack", metavar="NAME", help="require this stack's pins")
    add("--devices", metavar="IDS", help="the logical ids that this run may use, as in 8-11 or 8,9")
    add("--model", metavar="PATH", help="a local checkpoint, whose first layers take the place of the tiny models")
    add("--ray", metavar="ADDRESS", help="place ranks on this Ray cluster, which the run never stops")
    add("--run-dir", metavar="DIR", help="where the record goes (default: reports/runs/<time>-<id>)")
    add("--deadline-scale", type=_positive, default=1.0, metavar="X", help="multiply every deadline by X")
    add("--spawn", action="store_true", help="start each rank as a new process, even where forking works")
    add("--no-reuse", action="store_true", help="make every launch on each simulated generation, even if alike")
    add("--repeat", type=_count, default=1, metavar="N", help="run the selection N times, and count passes per check")
    add("--shuffle", type=int, metavar="SEED", help="run the checks in a random order")
    add("--preview", action="store_true", help="say what would run, on which devices and for about how long")
    add("--complete", action="append", metavar="RUN", help="run what this run folder or archive has no result for")
    add("--plan-json", help=argparse.SUPPRESS)
    add("--review-of", metavar="COMMIT", help=argparse.SUPPRESS)
    if not _CAN_DISABLE_AUTOLOAD:
        parser.addoption("--disable-plugin-autoload", action="store_true", help="use only the plugins named with -p")


def _positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ValueError(text)
    return float(text)


_positive.__name__ = "positive number"  # argparse names the type in its error


def _count(text: str) -> int:
    if not 1 <= int(text) <= 1000:
        raise argparse.ArgumentTypeError("give a number from 1 to 1000")
    return int(text)


_count.__name__ = "count"


def settings_from(config: pytest.Config) -> Settings:
    option = config.option
    return Settings(
        node=option.node,
        level=option.level,
        verl=package_folder("verl", option.verl),
        slime=package_folder("slime", option.slime),
        stack=option.stack,
        devices=None if option.devices is None else parse_devices(option.devices),
        model=None if option.model is None else Path(option.model).expanduser().resolve(),
        ray=option.ray,
        deadline_scale=option.deadline_scale,
        repeat=option.repeat,
        spawn=option.spawn,
        reuse=not option.no_reuse,
    )


def effective_arguments(config: pytest.Config) -> tuple[str, ...]:
    """All that pytest parsed, in its order: `addopts`, PYTEST_ADDOPTS, then the command line."""
    from_environment = shlex.split(os.environ.get("PYTEST_ADDOPTS", ""))
    return tuple(_expanded([*config.getini("addopts"), *from_environment, *config.invocation_params.args]))


def join_folders_to_their_options(config: pytest.Config) -> None:
    """Workers parse the arguments again, once these folders exist. pytest would then take each for a target."""
    joined: list[str] = []
    for argument in map(str, config.invocation_params.args):
        if joined and joined[-1] in ("--run-dir", "--alluredir"):
            joined[-1] += f"={argument}"
        else:
            joined.append(argument)
    config.invocation_params = dataclasses.replace(config.invocation_params, args=tuple(joined))


def command_for(check_id: str, level: str, settings: Settings) -> str:
    """The command that runs one check again, as this run did."""
    given = {
        "node": None if settings.node == "auto" else settings.node,
        "level": level if level == "full" else None,
        "verl": settings.verl,
        "slime": settings.slime,
        "stack": settings.stack,
        "devices": settings.devices and spell_devices(settings.devices),
        "model": settings.model,
        "ray": settings.ray,
    }
    arguments = [f"--{key}={value}" for key, value in given.items() if value]
    return shlex.join(["ascend-hil", "run", check_id, *arguments, *(["--spawn"] if settings.spawn else [])])


def unregister_autoloaded(config: pytest.Config) -> None:
    """--disable-plugin-autoload for pytest 8.3, which triton-ascend pins. It has imported every plugin by now."""
    if _CAN_DISABLE_AUTOLOAD or not config.option.disable_plugin_autoload:
        return
    os.environ[AUTOLOAD_VARIABLE] = "1"  # xdist's workers then never import them
    manager = config.pluginmanager
    installed = [plugin for plugin, _ in manager.list_plugin_distinfo()]
    unwanted = [plugin for plugin in installed if manager.get_name(plugin) not in config.option.plugins]
    for plugin in unwanted:
        manager.unregister(plugin)
    # pytest finds fixtures by replaying this history, so their autouse fixtures would still run.
    history = manager.hook.pytest_plugin_registered._call_history
    assert history is not None
    history[:] = [call for call in history if call[0]["plugin"] not in unwanted]


def _expanded(arguments: Iterable[str]) -> Iterator[str]:
    """`@FILE` stands for the lines of that file."""
    for argument in map(str, arguments):
        if argument.startswith("@") and (file := Path(argument[1:])).is_file():
            yield from _expanded(file.read_text(errors="replace").splitlines())
        else:
            yield argument
