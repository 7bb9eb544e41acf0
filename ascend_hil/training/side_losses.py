"""What the reference adds to transformers: the router's losses, replayed routes and multi-token prediction.

Each is a forward hook, written from its definition. Their losses join the gradient, and not the reported loss.
"""

import contextlib
import copy
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from ascend_hil.training.batches import Sample
from ascend_hil.training.spec import Mtp, Router, TrainingSpec


@contextlib.contextmanager
def collected(spec: TrainingSpec, model: nn.Module, sample: Sample, batch: Sequence[Sample]) -> Iterator[list[Tensor]]:
    """Collects what a forward pass over one sequence adds to the batch's auxiliary losses."""
    losses: list[Tensor] = []
    text = model.get_decoder()
    with contextlib.ExitStack() as hooks:
        if spec.router:
            for number, layer in enumerate(text.layers):
                hook = partial(_route, spec.router, number, sample, batch, losses)
                hooks.enter_context(layer.mlp.gate.register_forward_hook(hook))
        if spec.mtp and spec.mtp.trained:
            hooks.enter_context(text.register_forward_hook(partial(_predict, spec.mtp, model, sample, batch, losses)))
        yield losses


def add_mtp_head(model: nn.Module, folder: Path) -> None:
    """Adds it under the checkpoint's names. Its layer is a copy of one of the model's own, with the head's weights."""
    text = model.model.language_model
    head = model.mtp = nn.Module()
    head.fc = nn.Linear(2 * text.config.hidden_size, text.config.hidden_size, bias=False)
    head.pre_fc_norm_embedding, head.pre_fc_norm_hidden, head.norm = (copy.deepcopy(text.norm) for _ in range(3))
    head.layers = nn.ModuleList([copy.deepcopy(text.layers[text.config.layer_types.index("full_attention")])])
    stored = {name: each for file in folder.glob("*.safetensors") for name, each in load_file(file).items()}
    weights = {name.removeprefix("mtp."): each for name, each in stored.items() if name.startswith("mtp.")}
    if (block := "layers.0.mlp.experts") + ".0.up_proj.weight" in weights:
        gate, up, down = (
            torch.stack([weights.pop(f"{block}.{n}.{part}_proj.weight") for n in range(text.config.num_experts)])
            for part in ("gate", "up", "down")
        )
        weights |= {f"{block}.gate_up_proj": torch.cat([gate, up], dim=1), f"{block}.down_proj": down}
    head.load_state_dict(weights)


def _route(
    router: Router, layer: int, sample: Sample, batch: Sequence[Sample], losses: list[Tensor], gate: Any, *call: Any
) -> tuple[Tensor, Tensor, Tensor]:
    """The balance loss of arXiv:2101.03961 over one sequence, and the z-loss of arXiv:2202.08906."""
    (hidden,), (scores, weights, chosen) = call
    logits = nn.functional.linear(hidden, gate.weight).float()
    load = torch.bincount(chosen.flatten(), minlength=gate.num_experts) / chosen.numel()
    balance = gate.num_experts * (load * logits.softmax(-1).mean(0)).sum()
    share = len(sample.tokens) / sum(len(each.tokens) for each in batch)
    losses.append(share * (router.balance * balance + router.z * logits.logsumexp(-1).square().mean()))
    if sample.routes is None:
        return scores, weights, chosen
    replayed = torch.from_numpy(sample.routes[:, layer]).long()
    return scores, logits.gather(-1, replayed).softmax(-1).to(weights.dtype), replayed


def _predict(
    mtp: Mtp, model: Any, sample: Sample, batch: Sequence[Sample], losses: list[Tensor], text: Any, _: Any, output: Any
) -> None:
    """From the state at one token and the embedding of the next, the head predicts the one after (arXiv:2412.19437)."""
    head, tokens = model.mtp, torch.from_numpy(sample.tokens)
    hidden, following = output.last_hidden_state[:, :-2], text.embed_tokens(tokens[None, 1:-1])
    table = model.lm_head.weight
    if mtp.detached:
        hidden, following, table = hidden.detach(), following.detach(), table.detach()
    joined = head.fc(torch.cat([head.pre_fc_norm_embedding(following), head.pre_fc_norm_hidden(hidden)], dim=-1))
    angles = text.rotary_emb(joined, torch.from_numpy(sample.positions[1:, None, :-2]))
    future = torch.full((len(tokens) - 2,) * 2, -torch.inf, dtype=joined.dtype).triu(1)
    states = head.norm(head.layers[0](joined, position_embeddings=angles, attention_mask=future[None, None]))
    token_losses = nn.functional.cross_entropy((states[0] @ table.T).float(), tokens[2:], reduction="none")
    counted = torch.from_numpy(sample.counted)
    total = sum(int(each.counted.sum()) for each in batch)
    losses.append(mtp.weight * (token_losses[sample.prompt_length - 2 :] * counted).sum() / total)
