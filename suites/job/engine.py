"""The light rollout engine: plain transformers on the host. It has no weights but those that verl sends it."""

import os
import zlib
from collections import Counter
from typing import Any

import ray
import safetensors.torch
import torch
from transformers import AutoModelForImageTextToText
from verl.workers.rollout.base import BaseRollout
from verl.workers.rollout.replica import RolloutReplica, TokenOutput
from verl.workers.rollout.utils import ensure_async_iterator

from suites.job.record import Request, Sync, write
from suites.job.task import END, FIRST_PLACEHOLDER

_CHANCE_TO_END = 0.15  # a tiny model would never end by itself


class Server:
    def __init__(self, config: Any, path: str, replica: int) -> None:
        self._config, self._replica = config, replica
        self._model = AutoModelForImageTextToText.from_pretrained(
            path, dtype=torch.float32, attn_implementation="eager"
        )
        for weight in self._model.requires_grad_(False).parameters():
            weight.fill_(torch.nan)
        self._version, self._is_awake = -1, True
        self._asked: Counter[object] = Counter()

    async def load(self, packed: bytes, version: int) -> None:
        dtype = getattr(torch, self._config.dtype)  # as a real engine rounds them, so that it differs from the trainer
        weights = {name: weight.to(dtype) for name, weight in safetensors.torch.load(packed).items()}
        self._model.load_state_dict(weights, strict=False)
        self._version = version
        write(Sync(self._replica, version, {name: each.numpy() for name, each in self._model.named_parameters()}))

    async def generate(self, prompt_ids: list[int], sampling_params: dict[str, Any], **_: Any) -> TokenOutput:
        assert self._is_awake, "a request reached a sleeping engine"
        key = tuple(prompt_ids), self._version, self._replica
        self._asked[key] += 1
        random = torch.Generator().manual_seed(zlib.crc32(repr((key, self._asked[key])).encode()))
        tokens: list[int] = []
        log_probs, cache = [], None
        while len(tokens) < sampling_params.get("max_tokens", self._config.response_length) and END not in tokens:
            output = self._model(input_ids=torch.tensor([tokens[-1:] or prompt_ids]), past_key_values=cache)
            every, cache = (
                (output.logits[0, -1] / (sampling_params["temperature"] or 1)).log_softmax(-1),
                output.past_key_values,
            )
            tokens.append(_drawn(every, sampling_params, random))
            log_probs.append(float(every[tokens[-1]]))  # before top-k and top-p, as the trainer computes it
        write(Request(self._version, tuple(prompt_ids), sampling_params, tuple(tokens), tuple(log_probs)))
        wanted = log_probs if sampling_params.get("logprobs") else None
        version = {"global_steps": self._version}
        return TokenOutput(token_ids=tokens, log_probs=wanted, stop_reason="completed", extra_fields=version)

    async def sleep(self) -> None:
        self._is_awake = not self._config.free_cache_engine

    async def wake_up(self) -> None:
        self._is_awake = True

    async def clear_kv_cache(self) -> None:
        """No cache outlives a request."""


def _drawn(log_probs: torch.Tensor, sampling: dict[str, Any], random: torch.Generator) -> int:
    chances, order = log_probs[:FIRST_PLACEHOLDER].exp().sort(descending=True)
    if not sampling["temperature"]:
        return int(order[0])
    if torch.rand((), generator=random) < _CHANCE_TO_END:
        return END
    chances = chances * (chances.cumsum(0) - chances < sampling["top_p"])
    return int(
        order[torch.multinomial(chances[: sampling["top_k"] if sampling["top_k"] > 0 else None], 1, generator=random)]
    )


def _name_of(replica: int) -> str:
    return f"light_server_{replica}"


class Replica(RolloutReplica):
    async def launch_servers(self) -> None:
        self._server_address = _name_of(self.replica_rank)
        actor: Any = ray.remote(Server).options(name=self._server_address, num_cpus=0)
        self._server_handle = actor.remote(self.config, self.model_config.path, self.replica_rank)
        self.servers = [self._server_handle]
        await self._server_handle.wake_up.remote()


class Adapter(BaseRollout):
    """In each of the trainer's ranks, for the replica beside it."""

    async def update_weights(self, weights: Any, global_steps: int, **_: Any) -> None:
        copies = {name: each.detach().cpu().contiguous().clone() async for name, each in ensure_async_iterator(weights)}
        await self._server.load.remote(safetensors.torch.save(copies), global_steps)

    async def resume(self, tags: list[str]) -> None:
        if "kv_cache" in tags:
            await self._server.wake_up.remote()

    async def release(self) -> None:
        await self._server.sleep.remote()

    @property
    def _server(self) -> Any:
        return ray.get_actor(_name_of(int(os.environ["RANK"])))
