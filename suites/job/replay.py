"""A job's policy, trained again by plain transformers on the job's own rows. Only a reference imports this."""

from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForImageTextToText

from suites.algorithm.losses import policy_loss
from suites.job.record import Row, Step
from suites.job.rows import columns_of
from suites.job.task import MODEL

Weights = dict[str, np.ndarray]


class Policy:
    def __init__(self, scratch: Path) -> None:
        self.model = AutoModelForImageTextToText.from_pretrained(
            MODEL.folder(scratch), dtype=torch.float32, attn_implementation="eager"
        )

    def weights(self) -> Weights:
        return {name: each.detach().numpy().copy() for name, each in self.model.named_parameters()}

    def outputs(self, prompt: Any, response: Any, temperature: float) -> tuple[torch.Tensor, torch.Tensor]:
        """The log-prob and the entropy of each token of the response."""
        tokens = torch.tensor([*prompt, *response]).long()
        logits = self.model(input_ids=tokens[None], use_cache=False).logits[0, len(prompt) - 1 : -1]
        every = (logits / (temperature or 1)).log_softmax(-1)
        return every.gather(-1, tokens[len(prompt) :, None])[:, 0], -(every.exp() * every).sum(-1)

    def of_rows(self, rows: list[Row], temperature: float) -> list[torch.Tensor]:
        each = zip(*(self.outputs(row["prompts"], row["responses"], temperature) for row in rows), strict=True)
        return [torch.nn.utils.rnn.pad_sequence(list(values), batch_first=True) for values in each]


class Training:
    """The algorithm area's formulas give the loss's gradient by the log-probs, and torch carries it to the weights."""

    def __init__(self, policy: Policy, config: dict[str, Any]) -> None:
        self._policy, self._ranks = policy, config["trainer"]["n_gpus_per_node"]
        self._actor, self._rollout = (config["actor_rollout_ref"][role] for role in ("actor", "rollout"))
        self._optim = optim = self._actor["optim"]
        options = {"weight_decay": optim["weight_decay"], **optim["override_optimizer_config"]}
        self._optimizer = torch.optim.AdamW(policy.model.parameters(), betas=tuple(optim["betas"]), **options)

    def rate(self, number: int) -> float:
        warm_up = self._optim["lr_warmup_steps"]
        return float(self._optim["lr"] * (min(1, (number - 1) / warm_up) if warm_up > 0 else 1))

    def update(self, step: Step) -> float:
        """Returns the mean of its gradients' norms. A mini-batch has the next rows of each rank's share."""
        size = self._actor["ppo_mini_batch_size"] * self._rollout["n"]
        shares = np.arange(len(step.rows)).reshape(self._ranks, -1, size // self._ranks)
        mini_batches = [[step.rows[index] for index in each] for each in shares.swapaxes(0, 1).reshape(-1, size)]
        self._optimizer.param_groups[0]["lr"] = self.rate(step.number)
        return float(np.mean([self._descend(rows) for rows in mini_batches * self._actor["ppo_epochs"]]))

    def _descend(self, rows: list[Row]) -> float:
        given, outputs = columns_of(rows), self._policy.of_rows(rows, self._rollout["temperature"])
        log_probs, entropy = (each.detach().double().numpy() for each in outputs)
        batch = SimpleNamespace(
            log_probs=log_probs,
            entropy=entropy,
            counted=given["response_mask"] > 0,
            old=given["old_log_probs"],
            advantages=given["advantages"],
            reference=given.get("ref_log_prob"),
            importance=given.get("rollout_is_weights"),
        )
        options = SimpleNamespace(**self._actor | self._actor["policy_loss"])
        del options.clip_ratio  # its two sides are set
        case: Any = SimpleNamespace(batch=batch, values=options, weighted=batch.importance is not None)
        slopes = policy_loss(case)
        self._optimizer.zero_grad()
        torch.autograd.backward(
            outputs, [torch.tensor(slopes[it]).float() for it in ("gradient", "gradient of the entropy")]
        )
        norm = torch.nn.utils.clip_grad_norm_(self._policy.model.parameters(), self._optim["clip_grad"])
        self._optimizer.step()
        return float(norm)
