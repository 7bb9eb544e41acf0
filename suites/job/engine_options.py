"""The rank program that starts verl's vLLM server, and reads back what the engine and a request were given."""

import asyncio
import operator
from typing import Any
from unittest.mock import patch

from ascend_hil.checks import Rank
from ascend_hil.job import task
from ascend_hil.job.record import Job
from ascend_hil.rollout.server import running_server
from ascend_hil.subjects.verl_adapter import rollout
from ascend_hil.subjects.verl_adapter.training import composed

rollout.import_ahead()


def read_back(rank: Rank, job: Job, places: list[str]) -> dict[str, Any]:
    """Each place is an attribute of vLLM's `config`, or of the `request` for a prompt of twelve tokens."""
    options = [each.replace("OUTPUTS/", f"{rank.folder}/") for each in job.options]
    config = composed([*options, f"actor_rollout_ref.model.path='{task.write_model(rank.folder, job)}'"])

    async def ask() -> dict[str, Any]:
        async with running_server(config) as server:
            with patch.object(server.engine, "generate", wraps=server.engine.generate) as generate:
                await server.generate(list(b"twelve bytes"), {}, "first")
            given = {"config": server.engine.vllm_config, "request": generate.call_args.kwargs["sampling_params"]}
            return {place: _read(given, place) for place in places}

    rank.remove_afterwards(rollout.sockets_of(job_id := rollout.new_job_id()))
    with rollout.without_ray(job_id):
        return asyncio.run(ask())


def _read(given: dict[str, Any], place: str) -> Any:
    first, _, rest = place.partition(".")
    *path, last = rest.split(":")
    if not path:
        return operator.attrgetter(rest)(given[first])
    found = operator.attrgetter(path[0])(given[first])[last]
    return getattr(found, "count", found) if last == "image" else found
