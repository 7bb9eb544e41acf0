"""`ascend-hil sim PROFILE -- COMMAND`: any command, and its children, on a simulated node.

The command replaces this process, so its streams, signals and exit status are its own. The node's few files
live in the cache: there is nothing to clean up, and daemons that the command leaves running keep their node.
"""

import argparse
import hashlib
import importlib.util
import os
import signal
import sys
from pathlib import Path

from ascend_hil.errors import HilError
from ascend_hil.node.profile import built_in_profiles, load_profile
from ascend_hil.paths import cache_dir, root
from ascend_hil.simulation import prepare_device, real_wheel_environment, simulated_environment

NOT_EXECUTABLE = 126
NOT_FOUND = 127
REAL_WHEEL = "--real-torch-npu"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "ascend-hil sim PROFILE [--real-torch-npu] -- COMMAND [ARGUMENT ...]"
    parser.add_argument("profile", metavar="PROFILE", help=f"a file, or one of: {', '.join(built_in_profiles())}")
    parser.add_argument(REAL_WHEEL, action="store_true", help="use the vendor's torch_npu from PyPI, over a fake CANN")
    parser.add_argument("command", metavar="COMMAND", nargs=argparse.REMAINDER, help="what to run there")


def run(args: argparse.Namespace) -> int:
    profile, command, real_wheel = load_profile(args.profile), args.command, args.real_torch_npu
    if command[:1] == [REAL_WHEEL]:  # argparse gives the command all that follows the profile
        real_wheel, command = True, command[2:] if command[1:2] == ["--"] else command[1:]
    if not command or not command[0]:
        raise HilError("there is no command to run", f"Try `ascend-hil sim {args.profile} -- npu-smi info`.")
    environment, has_torch = dict(os.environ), importlib.util.find_spec("torch") is not None
    if has_torch:
        environment["PATH"] = _path_with_our_python()
    folder = cache_dir("nodes") / hashlib.sha256(repr((root(), profile)).encode()).hexdigest()[:16]
    if real_wheel:
        return _exec(command, environment | real_wheel_environment(profile, folder, environment))
    if has_torch and command[0] != "npu-smi":  # which must work on a lab node, where there is no compiler
        prepare_device()
    return _exec(command, environment | simulated_environment(profile, folder, environment))


def _path_with_our_python() -> str:
    """`.venv/bin/ascend-hil sim a2 -- python` means that environment's Python, unless another is activated."""
    path = os.environ.get("PATH", os.defpath)
    if sys.prefix == sys.base_prefix or "VIRTUAL_ENV" in os.environ:
        return path
    return os.pathsep.join([str(Path(sys.executable).parent), path])


def _exec(command: list[str], environment: dict[str, str]) -> int:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the command would inherit that
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, environment)
    except OSError as error:
        print(f"ascend-hil sim: cannot run {command[0]}: {error.strerror}. Check its name and PATH.", file=sys.stderr)
        return NOT_FOUND if isinstance(error, FileNotFoundError) else NOT_EXECUTABLE
