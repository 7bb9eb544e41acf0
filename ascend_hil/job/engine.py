"""The light rollout engine: plain transformers on the host. It has no weights but those that verl sends it.

`rollout.engine_kwargs.light.first` gives its first request a fault: `held` until a sync interrupts it, `empty` as one
that was aborted, or `failed` together with the rest of its group.
"""

import asyncio
import json
import os
import zlib
from collections import Counter
from pathlib import Path
from typing import Any

import ray
import safetensors.torch
import torch
from transformers import AutoImageProcessor
from verl.workers.rollout.base import BaseRollout
from verl.workers.rollout.replica import RolloutReplica, TokenOutput
from verl.workers.rollout.utils import ensure_async_iterator

from ascend_hil.job import task
from ascend_hil.job.record import GenerationRequest, Sync, steps_so_far, write
from ascend_hil.models.info import ModelInfo
from ascend_hil.models.toy_maker import auto_class
from ascend_hil.subjects.verl_adapter.training import with_experts_stacked
from ascend_hil.training.reference_names import as_loaded
from ascend_hil.training.spec import merged
from ascend_hil.training.trace import plain_name

# A tiny model would never end by itself. A prompt's responses take these lengths in turn, so that they differ.
_LENGTHS = (6, 2, 5, 3, 4)
# With a tool, they begin with its calls instead: these are the arguments in each turn.
_CALLS = ((("abcdefghijklmnop",), ("qr",), ("st",)), (("uv", "wx", "yz"),), ())


class LightServer:
    def __init__(self, config: Any, path: str, replica: int) -> None:
        self._config, self._path, self._replica = config, path, replica
        eager = {"attn_implementation": "eager", "experts_implementation": "eager"}
        self._info = ModelInfo.of(json.loads(Path(path, "config.json").read_text()))
        self._model = auto_class(self._info.config).from_pretrained(path, dtype=torch.float32, **eager)
        self._model.requires_grad_(False)
        self._base = {
            name: torch.full_like(weight, torch.nan) if "dummy" in config.load_format else weight.bfloat16().float()
            for name, weight in self._model.named_parameters()
        }
        self._version, self._is_awake = -1, True
        self._label: dict[str, int | None] = {}
        self._asked: Counter[object] = Counter()
        self._first_fault = config.engine_kwargs.get("light", {}).get("first")
        self._first_prompt: tuple[int, ...] = ()
        self._accepts_requests, self._aborted, self._rejects = asyncio.Event(), asyncio.Event(), False
        self._accepts_requests.set()

    async def load(self, packed: bytes, label: int | None, lora: dict[str, Any] | None, is_adapter: bool) -> None:
        """Like vLLM, it rounds the weights to bf16, and refuses a name that the model lacks."""
        named = ((plain_name(name), each.bfloat16().float()) for name, each in safetensors.torch.load(packed).items())
        received = dict(with_experts_stacked(named, self._info.experts))
        if not self._info.has_tensor_table:
            received = as_loaded(self._info.config, received)
        if not is_adapter:
            self._base |= {name: each for name, each in received.items() if not name.startswith("mtp.")}
        if lora and not is_adapter:  # the adapter comes next
            return
        weights = merged(self._base | received, lora["lora_alpha"] / lora["r"]) if lora else self._base
        unknown = self._model.load_state_dict(weights, strict=False).unexpected_keys
        assert not unknown, f"the engine got {len(unknown)} weights that its model lacks, such as {unknown[0]}"
        self._version, self._label = steps_so_far(), {"global_steps": label}  # trainers count in several ways
        write(Sync(self._replica, self._version, {name: each.numpy() for name, each in self._model.named_parameters()}))

    async def generate(
        self, prompt_ids: list[int], sampling_params: dict[str, Any], image_data: Any = None, **_: Any
    ) -> TokenOutput:
        if self._rejects:
            return TokenOutput(token_ids=[], stop_reason="aborted", extra_fields=dict(self._label))
        await self._accepts_requests.wait()
        assert self._is_awake, "a request reached a sleeping engine"
        prompt, label = tuple(prompt_ids), dict(self._label)
        fault = self._fault_of(prompt)
        if fault == "failed":
            raise ConnectionError("the engine fails this prompt, as it was told to")
        budget = {"held": 2, "empty": 0}.get(fault, sampling_params.get("max_tokens", self._config.response_length))
        tokens, log_probs = self._decode(prompt, sampling_params, image_data, budget)
        write(GenerationRequest(self._version, prompt, sampling_params, tuple(tokens), tuple(log_probs)))
        if fault == "held":
            await self._aborted.wait()
        routes = None
        if self._config.enable_rollout_routing_replay:
            routes = task.routes_of([*prompt, *tokens[:-1]], self._info)
        return TokenOutput(
            token_ids=tokens,
            log_probs=log_probs if sampling_params.get("logprobs") and tokens else None,
            routed_experts=routes,
            stop_reason="aborted" if fault else "completed",
            extra_fields=label,
        )

    def _fault_of(self, prompt: tuple[int, ...]) -> str:
        if task.question_in(prompt) in task.VALIDATION:
            return ""
        if not self._first_prompt:
            self._first_prompt = prompt
            return self._first_fault or ""
        return "failed" if self._first_fault == "failed" and prompt == self._first_prompt else ""

    def _decode(
        self, prompt: tuple[int, ...], sampling: dict[str, Any], pictures: Any, budget: int
    ) -> tuple[list[int], list[float]]:
        """Each log-prob is from before top-k and top-p, as the trainer computes it."""
        turn = self._asked[prompt]
        self._asked[prompt] += 1
        random = torch.Generator().manual_seed(zlib.crc32(repr((prompt, self._replica, turn)).encode()))
        scripted = self._calls(prompt, turn)
        length = len(scripted) + 1 if scripted else _LENGTHS[(turn + len(prompt) + 2 * self._replica) % len(_LENGTHS)]
        inputs = dict(AutoImageProcessor.from_pretrained(self._path)(pictures, return_tensors="pt")) if pictures else {}
        tokens, seen = scripted[:budget], 0
        log_probs: list[float] = []
        while len(log_probs) < budget and task.END not in tokens:
            so_far = [*prompt, *tokens[: budget - 1]]
            positions = torch.from_numpy(task.positions_of(so_far, self._info))[..., None, seen:]
            output = self._model(input_ids=torch.tensor([so_far[seen:]]), position_ids=positions, **inputs)
            logits = output.logits[0, max(len(prompt) - 1 - seen, 0) :]
            every = (logits / (sampling["temperature"] or 1)).log_softmax(-1)
            inputs, seen = {"past_key_values": output.past_key_values}, len(so_far)
            if len(tokens) < budget:
                ends = len(tokens) + 1 == length < budget and not self._config.ignore_eos
                tokens.append(task.END if ends else _sample_token(every[-1], sampling, random))
            log_probs += every.gather(-1, torch.tensor(tokens[len(log_probs) :])[:, None])[:, 0].tolist()
        return tokens, log_probs

    def _calls(self, prompt: tuple[int, ...], turn: int) -> list[int]:
        if self._config.agent.default_agent_loop != "tool_agent":
            return []
        text, form = task.text_of(prompt), self._config.multi_turn.format
        begun = (turns for turns in _CALLS if turns and task.call_of(turns[0][0], form) in text)
        turns = next(begun, _CALLS[turn % len(_CALLS)])[text.count("assistant\n") - 1 :]
        return list("".join(task.call_of(argument, form) for argument in (turns[0] if turns else ())).encode())

    async def abort_all_requests(self, reject_request: bool = False) -> None:
        self._rejects = reject_request
        self._accepts_requests.clear()
        self._aborted.set()
        self._aborted = asyncio.Event()

    async def resume_generation(self) -> None:
        self._rejects = False
        self._accepts_requests.set()

    async def sleep(self) -> None:
        self._is_awake = not self._config.free_cache_engine

    async def wake_up(self) -> None:
        self._is_awake = True

    async def clear_kv_cache(self) -> None:
        """No cache outlives a request."""

    release_kv_cache = resume_kv_cache = clear_kv_cache


def _sample_token(log_probs: torch.Tensor, sampling: dict[str, Any], random: torch.Generator) -> int:
    """Only text tokens are drawn. An engine without weights gives them all the same chance."""
    first = task.END + 1
    chances, order = log_probs[first : task.PICTURE].nan_to_num(0).softmax(-1).sort(descending=True)
    chances = chances * (chances.cumsum(0) - chances < sampling["top_p"])
    count = sampling["top_k"] if sampling["temperature"] else 1
    return first + int(order[torch.multinomial(chances[: count if count > 0 else None], 1, generator=random)])


def _name_of(replica: int) -> str:
    return f"light_server_{replica}"


class Replica(RolloutReplica):
    async def launch_servers(self) -> None:
        self._server_address = _name_of(self.replica_rank)
        actor: Any = ray.remote(LightServer).options(name=self._server_address, num_cpus=0)
        self._server_handle = actor.remote(self.config, self.model_config.path, self.replica_rank)
        self.servers = [self._server_handle]
        await self._server_handle.wake_up.remote()


class Adapter(BaseRollout):
    """In each rank of the trainer, or of a rollout on devices of its own. A replica's first rank calls its server."""

    def __init__(self, config: Any, model_config: Any, device_mesh: Any, replica_rank: int = -1, **_: Any) -> None:
        super().__init__(config, model_config, device_mesh)
        replica, place = divmod(int(os.environ["RANK"]), self.config.tensor_model_parallel_size)
        self._name = None if place else _name_of(replica if replica_rank < 0 else replica_rank)

    async def update_weights(
        self, weights: Any, global_steps: int | None, peft_config: Any = None, base_sync_done: bool = False, **_: Any
    ) -> None:
        # Every rank takes the whole stream, which gathers shards.
        copies = {name: each.detach().cpu().contiguous().clone() async for name, each in ensure_async_iterator(weights)}
        lora = peft_config and {name: peft_config[name] for name in ("lora_alpha", "r")}
        await self._ask("load", safetensors.torch.save(copies), global_steps, lora, bool(lora and base_sync_done))

    async def resume(self, tags: list[str]) -> None:
        if "kv_cache" in tags:
            await self._ask("wake_up")

    async def release(self) -> None:
        await self._ask("sleep")

    async def _ask(self, method: str, *args: Any) -> None:
        if self._name:
            await getattr(ray.get_actor(self._name), method).remote(*args)
