"""Running npu-smi. It hangs when a card is wedged, so every call has a deadline."""

import contextlib
import json
import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from ascend_hil.errors import HilError
from ascend_hil.node.smi_text import DcmiFailure, SmiInfo, parse_fields, parse_info, raise_dcmi_failure

TIMEOUT_SECONDS = 30.0
FAKE_MARK = "#!/bin/sh\n# ascend-hil's simulated npu-smi, for profile "  # then the name, as JSON


def call_smi(*arguments: str) -> tuple[int, str]:
    """The tool's exit status and all that it printed."""
    try:
        return run_with_deadline(["npu-smi", *arguments], TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        remedy = "The driver or a card is stuck: look at `dmesg`, and ask an administrator to reset the card."
        raise HilError(f"npu-smi gave no answer in {TIMEOUT_SECONDS:g} s", remedy) from None
    except OSError as error:
        cause = "npu-smi is not on PATH" if shutil.which("npu-smi") is None else f"cannot run npu-smi: {error.strerror}"
        raise HilError(cause, "Add the driver's tool to PATH; in a container, mount /usr/local/bin/npu-smi.") from None


def run_smi(*arguments: str) -> str:
    status, output = call_smi(*arguments)
    if status != 0:
        raise_dcmi_failure(output)
        said = " ".join(output.split())[:300] or "no output"
        remedy = "Check the driver on the host; in a container, mount /usr/local/Ascend/driver and /usr/local/dcmi."
        raise HilError(f"`npu-smi {' '.join(arguments)}` exited with status {status}: {said}", remedy)
    return output


def read_info() -> SmiInfo:
    return info_from(run_smi("info"))


def info_from(output: str) -> SmiInfo:
    try:
        return parse_info(output)
    except DcmiFailure:
        raise
    except HilError:
        remedy = "Check that /dev/davinci* are mounted. If it prints a table of devices, report that layout as a bug."
        raise HilError(f"`npu-smi info` lists no device: {' '.join(output.split())[:200]!r}", remedy) from None


def driver_version(info: SmiInfo) -> str:
    """From the banner, or else from a card that the tool itself listed: ids need not include 0 or 1."""
    card = str(info.devices[0].card)
    version = info.driver_version or parse_fields(run_smi("info", "-t", "board", "-i", card)).get("Software Version")
    if not version:
        raise HilError("npu-smi does not give the driver's version", "Check the driver's installation on the host.")
    return version


def simulated_profile() -> str | None:
    """The profile's name, if the npu-smi on PATH is our fake."""
    try:
        with Path(shutil.which("npu-smi") or os.devnull).open(errors="replace") as tool:
            return str(json.loads(tool.readline())) if tool.read(len(FAKE_MARK)) == FAKE_MARK else None
    except (OSError, ValueError):
        return None


def run_with_deadline(command: Sequence[str], seconds: float) -> tuple[int, str]:
    """The exit status, and stdout merged with stderr. Raises `subprocess.TimeoutExpired`.

    `subprocess.run` would wait for ever after its own time-out: a process stuck in the driver outlives SIGKILL.
    """
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    try:
        output, _ = process.communicate(timeout=seconds)
    except BaseException:
        process.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=1)
        raise
    return process.returncode, output.decode(errors="replace")
