"""What the live guard adds to a step, beside one optimizer step on the same weights, as the job grows sixteenfold."""

import time
from collections.abc import Callable
from types import SimpleNamespace

import numpy as np
import torch
from omegaconf import OmegaConf
from tensordict import TensorDict

from ascend_hil.integrity.guard import Guard
from ascend_hil.integrity.observer import PaddedBatch

_TENSORS, _TOKENS = 512, 4096
_CONFIG = {"trainer": {}, "actor_rollout_ref": {"hybrid_engine": True, "rollout": {"top_p": 1, "temperature": 1}}}


def _milliseconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(5):
        started = time.process_time()
        work()
        times.append(1e3 * (time.process_time() - started))
    return min(times)


def compare(elements: int, rows: int) -> None:
    weights = [torch.nn.Parameter(torch.randn(elements)) for _ in range(_TENSORS)]
    for weight in weights:
        weight.grad = torch.randn(elements)
    optimizer = torch.optim.AdamW(weights, lr=1e-6)
    engine = SimpleNamespace(optimizer=optimizer, engine_config=SimpleNamespace(dtype="bfloat16"))
    names = ("prompts", "responses", "response_mask", "old_log_probs", "rollout_log_probs")
    fields = dict.fromkeys(names, torch.ones(rows, _TOKENS)) | {"attention_mask": torch.ones(rows, 2 * _TOKENS)}
    others = {"uid": np.arange(rows), "min_global_steps": np.zeros(rows)}
    batch = PaddedBatch(SimpleNamespace(batch=TensorDict(fields, rows), non_tensor_batch=others))
    trainer = SimpleNamespace(config=OmegaConf.create(_CONFIG), global_steps=1)
    update = _milliseconds(lambda: Guard().update(engine, lambda: 1.0))
    step, base = _milliseconds(lambda: Guard().stepped(trainer, batch)), _milliseconds(optimizer.step)
    size = f"{elements * _TENSORS / 1e6:.0f} million weights, {rows} responses"
    print(f"{size}: {update:.0f} ms for each update and {step:.0f} ms for each step; AdamW {base:.0f} ms", end="; ")
    print(f"ratio {(update + step) / base:.2f}")


def main() -> None:
    torch.set_num_threads(1)
    compare(1 << 14, 256)
    compare(1 << 18, 4096)


if __name__ == "__main__":
    main()
