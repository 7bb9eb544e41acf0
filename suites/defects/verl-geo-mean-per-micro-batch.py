"""Engines add up the losses of micro-batches. geo_mean does not divide by the whole batch. Needs verl, on a CPU."""

import torch
from verl.trainer.ppo.core_algos import get_policy_loss_fn
from verl.workers.config import ActorConfig

actor = ActorConfig(strategy="fsdp", rollout_n=1, use_dynamic_bsz=True, global_batch_info={"global_batch_size": 4})
totals = {}
for mode in ("gspo", "geo_mean"):
    for rows in (4, 1):
        one = torch.ones(rows, 3)
        loss, _ = get_policy_loss_fn(mode)(-one, -one, one, one, "seq-mean-token-mean", actor)
        totals[mode, rows] = loss.item() * 4 / rows
        print(f"{mode}, 4 sequences in micro-batches of {rows}: {totals[mode, rows]:.2f}")
raise SystemExit(abs(totals["geo_mean", 4] - totals["geo_mean", 1]) > 1e-4)
