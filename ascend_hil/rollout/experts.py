"""An oracle for an engine's experts that passes through no loader: a fresh engine's has verl's patches too."""

import re

import numpy as np

from ascend_hil.integrity import Exact, Finding, Fingerprint, compare, fingerprints
from ascend_hil.rollout.policies import HIDDEN, PolicyVersion

_HELD = re.compile(r"layers\.(\d+)\.mlp\.experts\.(w13|w2)_weight$")
_PUBLISHED = {"w13": "gate_up_proj", "w2": "down_proj"}


def expert_differences(policy: PolicyVersion, tensors: list[Fingerprint]) -> list[Finding]:
    """For an engine on one device, which holds each expert whole."""
    held = {each: found.groups() for each in tensors if (found := _HELD.search(each.name))}
    is_transposed = any(kind == "w2" and each.shape[-1] == HIDDEN for each, (_, kind) in held.items())
    weights, wanted = policy.base(), {}
    for each, (layer, kind) in held.items():
        weight = weights[f"model.language_model.layers.{layer}.mlp.experts.{_PUBLISHED[kind]}"]
        wanted[each.name] = _in_bf16(weight.swapaxes(1, 2) if is_transposed else weight)
    return compare(fingerprints(wanted), held)


def _in_bf16(weight: np.ndarray) -> Exact:
    return Exact("bfloat16", weight.shape, (weight.view(np.uint32) >> 16).astype(np.uint16).tobytes())
