"""The SAPO loss is the same for every `loss_agg_mode`. Needs verl, on a CPU."""

import torch
from verl.trainer.ppo.core_algos import get_policy_loss_fn
from verl.workers.config import ActorConfig

actor = ActorConfig(strategy="fsdp", rollout_n=1, use_dynamic_bsz=True)
log_probs, advantages, mask = torch.zeros(2, 3), torch.tensor([[1.0] * 3, [4.0] * 3]), torch.ones(2, 3).tril(1)
losses = set()
for mode in ("token-mean", "seq-mean-token-mean", "seq-mean-token-sum"):
    loss, _ = get_policy_loss_fn("sapo")(log_probs, log_probs, advantages, mask, mode, actor)
    losses.add(loss.item())
    print(f"{mode}: {loss:.3f}")
raise SystemExit(len(losses) == 1)
