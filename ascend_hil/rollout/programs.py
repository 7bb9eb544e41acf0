"""The rank programs of the rollout checks: a trainer on each device, and one rank that starts the engine."""

import asyncio
import contextlib
import importlib
import itertools
import os
import sys
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch.distributed as dist
from omegaconf import DictConfig

from ascend_hil.ranks import Rank
from ascend_hil.rollout.prompts import EngineState, prompts_for
from ascend_hil.rollout.server import VllmServer, running_server
from ascend_hil.rollout.setups import VERSIONS, RolloutSetup, VllmSetup, under
from ascend_hil.rollout.workarounds import WORKAROUNDS
from ascend_hil.subjects.verl_adapter import rollout as verl
from ascend_hil.subjects.verl_adapter.training import composed
from ascend_hil.subjects.verl_adapter.transfer import answering_ipc

verl.import_ahead()
# With Megatron each trainer imports its own engine: MindSpeed patches torch, and must not share a process with vLLM.
if sys.modules.get("mindspeed", True) is None:  # the launch has hidden it
    importlib.import_module("ascend_hil.subjects.verl_adapter.training").import_ahead()


def load_fresh(rank: Rank, engine: VllmSetup, version: int) -> EngineState:
    return _from_disk(rank, engine, version, lambda server: server.state(prompts_for(engine.model.config), engine.nz))


def sleep_and_wake(rank: Rank, engine: VllmSetup, version: int) -> tuple[EngineState, EngineState]:
    """Before and after, with no update. An engine whose tensors have changed is asked nothing, since it may die."""

    async def sleep_once(server: VllmServer) -> tuple[EngineState, EngineState]:
        before = await server.state([])
        await server.go_to_sleep()
        await server.wake_up()
        after = await server.state([])
        if after.tensors == before.tensors:
            after = await server.state(prompts_for(engine.model.config))
        return before, after

    return _from_disk(rank, engine, version, sleep_once)


def _from_disk(rank: Rank, engine: VllmSetup, version: int, use: Callable[[VllmServer], Awaitable[Any]]) -> Any:
    policy, has_adapter = engine.policy(version), engine.lora == "adapter"
    (policy.write_base if has_adapter else policy.write_merged)(_model(rank))
    config = _config(rank, RolloutSetup(engine), "actor_rollout_ref.rollout.load_format=safetensors")

    async def load() -> Any:
        async with running_server(config) as server:
            if has_adapter:
                await server.load_adapter(str(policy.write_adapter(_adapter(rank))))
            return await use(server)

    with _without_ray(rank):
        return asyncio.run(load())


def serve(rank: Rank, setup: RolloutSetup) -> None:
    """As in a job, the engine starts on dummy weights."""

    async def answer() -> None:
        async with running_server(_config(rank, setup)) as server:
            if setup.workaround:
                await server.engine.collective_rpc(WORKAROUNDS[setup.workaround])
            await _answer_calls(rank, server)

    rank.wait(f"version-{VERSIONS[0]}")
    with _without_ray(rank):
        asyncio.run(answer())


def update(rank: Rank, setup: RolloutSetup) -> list[EngineState]:
    """verl's worker sends each version in turn. The first rank reports the engine's state after each."""
    os.environ.update(dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE", "RAY_LOCAL_WORLD_SIZE"), str(setup.engine.tp)))
    with _without_ray(rank):
        return asyncio.run(_update(rank, setup))


async def _update(rank: Rank, setup: RolloutSetup) -> list[EngineState]:
    server, states, worker = _ActorHandle(rank), [], None
    for version in VERSIONS:
        _publish(rank, setup.engine, version)
        if worker is None:
            with answering_ipc(False) if setup.shared_memory else contextlib.nullcontext():
                worker = verl.colocated_worker(_config(rank, setup), server)
        else:
            worker.actor.reset()  # it reads the checkpoint again
        if rank.index == 0:
            await server.go_to_sleep.remote(deeply=setup.sleep == "deep")
        dist.barrier()
        await worker.update_weights(global_steps=version)
        if rank.index == 0:
            states.append(await server.state.remote(prompts_for(setup.engine.model.config), setup.engine.nz))
        dist.barrier()
    if rank.index == 0:
        server.close()
    return states


def _without_ray(rank: Rank) -> contextlib.AbstractContextManager[None]:
    if rank.index == 0:
        rank.post("job", job_id := verl.new_job_id())
        rank.remove_afterwards(verl.sockets_of(job_id))
    return verl.without_ray(rank.wait("job"))


def _publish(rank: Rank, engine: VllmSetup, version: int) -> None:
    if rank.index == 0:
        engine.policy(version).write_base(_model(rank))
        if engine.lora:
            engine.policy(version).write_adapter(_adapter(rank))
        rank.post(f"version-{version}")
    rank.wait(f"version-{version}")


def _config(rank: Rank, setup: RolloutSetup, *more: str) -> DictConfig:
    adapter = f"lora_adapter_path='{_adapter(rank)}'" if setup.engine.lora else ""
    paths = under("actor_rollout_ref.model", f"path='{_model(rank)}' {adapter}")
    return composed([*setup.overrides(rank.folder), *paths, *more])


def _model(rank: Rank) -> Path:
    return rank.folder / "model"


def _adapter(rank: Rank) -> Path:
    return rank.folder / "adapter"


class _ActorHandle:
    """Calls an object in another rank, in the form of Ray's `actor.method.remote()`. Only one rank may hold it."""

    def __init__(self, rank: Rank) -> None:
        self._rank, self._numbers = rank, itertools.count()

    def __getattr__(self, method: str) -> SimpleNamespace:
        return SimpleNamespace(remote=partial(self._call, method))

    def close(self) -> None:
        self._rank.post(f"call-{next(self._numbers)}", None)

    def _call(self, method: str, *args: Any, **kwargs: Any) -> Awaitable[Any]:
        """As with Ray, the call starts at once, whether or not anybody waits for it."""
        number = next(self._numbers)
        self._rank.post(f"call-{number}", (method, args, kwargs))
        return asyncio.ensure_future(_wait_for(self._rank, f"result-{number}"))


async def _answer_calls(rank: Rank, target: object) -> None:
    """Serves a handle until it is closed. An exception ends this rank, and so the launch."""
    for number in itertools.count():
        if (call := await _wait_for(rank, f"call-{number}")) is None:
            return
        method, args, kwargs = call
        rank.post(f"result-{number}", await getattr(target, method)(*args, **kwargs))


async def _wait_for(rank: Rank, event: str) -> Any:
    while not rank.posted(event):
        await asyncio.sleep(0.02)
    return rank.wait(event)
