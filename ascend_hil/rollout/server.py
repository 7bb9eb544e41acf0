"""verl's own vLLM server, with the calls that let a check see into it. Only ranks import this."""

import asyncio
import contextlib
import os
import uuid
from collections.abc import AsyncIterator
from typing import Any
from unittest.mock import patch

from omegaconf import DictConfig
from PIL import Image
from verl.workers.rollout.replica import RolloutMode
from verl.workers.rollout.vllm_rollout import utils
from verl.workers.rollout.vllm_rollout.vllm_async_server import vLLMHttpServer
from vllm.lora.request import LoRARequest

from ascend_hil.integrity import Fingerprint, fingerprints
from ascend_hil.node.mask import MASK_VARIABLE
from ascend_hil.rollout.prompts import NEW_TOKENS, EngineState, Prompt, VllmAnswer


class VllmServer(vLLMHttpServer):
    _slept = False

    async def state(self, prompts: list[Prompt], nz: bool = False) -> EngineState:
        """One request at a time, so that two engines compute on the same batches."""
        # A real device faults on memory that is still released. The simulated one would compute in it.
        assert not await self.engine.is_sleeping(), "the engine's weights or its cache are still asleep"
        tensors = [] if nz else await self.engine.collective_rpc(_tensors)  # fingerprints are untried in that layout
        return EngineState(tensors, [await self._answer(each) for each in prompts], self._slept)

    async def go_to_sleep(self, deeply: bool = False) -> None:
        await (self.engine.sleep(level=2) if deeply else self.sleep())
        self._slept = await self.engine.is_sleeping()

    async def load_adapter(self, folder: str) -> None:
        await self.engine.add_lora(LoRARequest(utils.VLLM_LORA_NAME, utils.VLLM_LORA_INT_ID, folder))

    async def _answer(self, prompt: Prompt) -> VllmAnswer:
        greedy = {"temperature": 0.0, "max_tokens": NEW_TOKENS, "ignore_eos": True, "logprobs": True}
        sampling = greedy | {"prompt_logprobs": 0 if prompt.scored else None}
        images = [Image.fromarray(prompt.image)] if prompt.has_image else None
        generate, cached = self.engine.generate, []

        async def count_cached_tokens(*args: Any, **options: Any) -> AsyncIterator[Any]:
            """verl passes vLLM's count on only from 0.9.1."""
            async for each in generate(*args, **options):
                cached.append(each.num_cached_tokens)
                yield each

        with patch.object(self.engine, "generate", count_cached_tokens):
            output = await self.generate(list(prompt.tokens), sampling, uuid.uuid4().hex, image_data=images)
        scores = tuple(score for [score] in output.extra_fields.get("prompt_logprobs", [])[:-1])  # less verl's padding
        return VllmAnswer(prompt, tuple(output.token_ids), scores, tuple(output.log_probs), cached[-1])


@contextlib.asynccontextmanager
async def running_server(config: DictConfig) -> AsyncIterator[VllmServer]:
    """As verl's replica starts it beside a trainer."""
    server = VllmServer(
        config=config.actor_rollout_ref.rollout,
        model_config=config.actor_rollout_ref.model,
        rollout_mode=RolloutMode.HYBRID,
        workers=[],
        replica_rank=0,
        node_rank=0,
        gpus_per_node=config.trainer.n_gpus_per_node,
        nnodes=1,
        cuda_visible_devices=os.environ[MASK_VARIABLE],
    )
    await server.launch_server()
    try:
        yield server
    finally:
        await asyncio.to_thread(server.engine.shutdown)


def _tensors(worker: Any) -> list[Fingerprint]:
    model = worker.model_runner.get_model()
    return fingerprints([*model.named_parameters(), *model.named_buffers()])
