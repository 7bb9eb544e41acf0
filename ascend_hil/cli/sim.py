"""`ascend-hil sim PROFILE -- COMMAND`: any command, and its children, on a simulated node."""

import argparse
import importlib.util
import os
import sys
import tempfile
from pathlib import Path

from ascend_hil.errors import HilError
from ascend_hil.node.foreground import die_like, run_in_foreground
from ascend_hil.node.profile import built_in_profiles, load_profile
from ascend_hil.node.simulate import prepare_device, simulated_environment


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "ascend-hil sim PROFILE -- COMMAND [ARGUMENT ...]"
    parser.add_argument("profile", metavar="PROFILE", help=f"a file, or one of: {', '.join(built_in_profiles())}")
    parser.add_argument("command", metavar="COMMAND", nargs=argparse.REMAINDER, help="what to run there")


def run(args: argparse.Namespace) -> int:
    profile = load_profile(args.profile)
    if not args.command:
        raise HilError("there is no command to run", f"Try `ascend-hil sim {args.profile} -- npu-smi info`.")
    if args.command[0] != "npu-smi":
        _prepare_device_or_warn()
    with tempfile.TemporaryDirectory(prefix="ascend-hil-sim-", ignore_cleanup_errors=True) as folder:
        environment = dict(os.environ, PATH=_path_with_our_python())
        environment |= simulated_environment(profile, Path(folder), environment)
        status = run_in_foreground(args.command, environment)
    return die_like(status)


def _prepare_device_or_warn() -> None:
    """Build once, before ranks race to. A command that needs no tensors must still run without a compiler."""
    if importlib.util.find_spec("torch") is None:
        return
    try:
        prepare_device()
    except HilError as error:
        print(f"ascend-hil sim: `import torch` will fail on this node: {error}", file=sys.stderr)


def _path_with_our_python() -> str:
    """`.venv/bin/ascend-hil sim a2 -- python` means that environment's Python, unless another is activated."""
    path = os.environ.get("PATH", os.defpath)
    if sys.prefix == sys.base_prefix or "VIRTUAL_ENV" in os.environ:
        return path
    return os.pathsep.join([str(Path(sys.executable).parent), path])
