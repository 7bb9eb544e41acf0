"""How checks start an engine. Checks that ask for the same one share its launch."""

import re
from dataclasses import replace
from typing import Any

from ascend_hil.lab.launcher import Ranks
from ascend_hil.paths import cache_dir
from ascend_hil.ranks import Program, RankError, RankModule
from ascend_hil.record.model import Fault
from ascend_hil.rollout.prompts import EngineState
from ascend_hil.rollout.setups import RolloutSetup, VllmSetup

programs = RankModule("ascend_hil.rollout.programs", without=("megatron", "mindspeed"))
_with_megatron = RankModule("ascend_hil.rollout.programs")

SECONDS = 600.0  # on a lab node each of vLLM's processes imports it anew
_CORE_ERROR = re.compile(r"^\(EngineCore\w* pid=\d+\) (\S*(?:Error|Exception)\b.*)", re.MULTILINE)
_NOT_MODELLED = re.compile(r"(?<=Error: )The simulated npu does not model [^'\n]*")
_WORKER_ERROR = re.compile(r"^\(Worker\w* pid=\d+\) ERROR [^]]*\] (\S*(?:Error|Exception)\b.*)", re.MULTILINE)


def fresh(ranks: Ranks, engine: VllmSetup, version: int) -> EngineState:
    [state] = _run(ranks, programs.load_fresh, engine, version, **options(engine))
    return state


def woken(ranks: Ranks, engine: VllmSetup, version: int) -> tuple[EngineState, EngineState]:
    [states] = _run(ranks, programs.sleep_and_wake, engine, version, **options(engine))
    return states


def updated(ranks: Ranks, setup: RolloutSetup) -> list[EngineState]:
    module = _with_megatron if setup.trainer == "megatron" else programs
    return _run(ranks, [*[module.update] * setup.engine.tp, module.serve], setup, **options(setup.engine))[0]


def options(engine: VllmSetup, seconds: float = SECONDS) -> dict[str, Any]:
    environment = {
        "VLLM_CACHE_ROOT": str(cache_dir("vllm")),
        "VLLM_ALLOW_INSECURE_SERIALIZATION": "1",  # so that a function can be sent to the engine's own workers
        **engine.environment,
    }
    launch = {"listens": True, "compiles": True, "shared": True, "launchers": 1}
    return {"devices": engine.tp, "seconds": seconds, "environment": environment, **launch}


def _run(ranks: Ranks, program: Program | list[Program], *args: Any, **launch: Any) -> list[Any]:
    """When vLLM does not start, it raises one error whatever the cause, and only prints the cause."""
    try:
        return ranks.run(program, *args, **launch)
    except RankError as error:
        if gap := _NOT_MODELLED.search(error.output):
            raised = replace(error.raised, kind="NotImplementedError", message=gap[0], fault=Fault.HARNESS)
            raise RankError(f"the engine stopped: {gap[0]}", error.details, raised, error.output) from None
        causes = _CORE_ERROR.findall(error.output)
        if causes and "WorkerProc initialization failed" in causes[-1]:
            causes += _WORKER_ERROR.findall(error.output)
        if "See root cause above" not in error.raised.message or not causes:
            raise
        raise RankError(f"the engine did not start: {causes[-1]}", error.details, error.raised, error.output) from None
