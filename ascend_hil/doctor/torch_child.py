"""Asking torch_npu in a child process, because on a broken node its import can raise, crash or hang."""

import dataclasses
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import ascend_hil
from ascend_hil.errors import HilError
from ascend_hil.node.cann import SET_ENV_REMEDY
from ascend_hil.node.probe import TorchNpuAnswer, read_torch_npu
from ascend_hil.node.smi import run_with_deadline

TIMEOUT_SECONDS = 120.0
_ANSWER = "ascend-hil answer: "  # CANN logs to the same stream
# A bare checkout is not on the child's path.
_PROGRAM = f"import sys; sys.path.append(sys.argv[1]); from {__name__} import answer; answer()"


def ask_torch_npu() -> TorchNpuAnswer:
    command = [sys.executable, "-P", "-c", _PROGRAM, str(Path(ascend_hil.__file__).parents[1])]
    try:
        status, output = run_with_deadline(command, TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        remedy = "The driver or a card may be stuck: look at `dmesg` and the logs in ~/ascend/log."
        raise HilError(f"torch_npu gave no answer in {TIMEOUT_SECONDS:g} s", remedy) from None
    if _ANSWER not in output:
        ending = (signal.strsignal(-status) if status < 0 else None) or f"exit status {status}"
        said = " ".join(output.split())[-300:] or "no output"
        raise HilError(f"loading torch_npu ended Python ({ending}): {said}", SET_ENV_REMEDY)
    fields = json.loads(output.rpartition(_ANSWER)[2].partition("\n")[0])
    if "cause" in fields:
        raise HilError(fields["cause"], fields["remedy"])
    return TorchNpuAnswer(**fields)


def answer() -> None:
    """The child's side. No call here initialises a device."""
    try:
        fields = dataclasses.asdict(read_torch_npu())
    except HilError as error:
        fields = {"cause": error.cause, "remedy": error.remedy}
    print(_ANSWER + json.dumps(fields), flush=True)
    os._exit(0)  # a half-imported torch_npu can crash in its exit handlers
