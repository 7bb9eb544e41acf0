"""A small Qwen3.5 MoE under its published names, at any training step. This is the reference, and needs no torch."""

import functools

import numpy as np

from ascend_hil.integrity import Exact, Seeded, Source

HIDDEN, HEADS, GROUPS, HEAD, EXPERTS, WIDTH = 32, 4, 2, 8, 4, 12
VOCABULARY = 129  # Megatron pads it
_LARGE = (33000, HIDDEN)  # over the 2 MiB in which a delta is applied at a time
LAYERS = 4
STEPS = range(7)
TEXT, MTP = "model.language_model", "mtp.layers.0"
_CHANGED_SHARE = 0.03
Shapes = dict[str, tuple[int, ...]]


def _mlp(prefix: str) -> Shapes:
    return {
        f"{prefix}.gate_proj.weight": (WIDTH, HIDDEN),
        f"{prefix}.up_proj.weight": (WIDTH, HIDDEN),
        f"{prefix}.down_proj.weight": (HIDDEN, WIDTH),
    }


def _layer(prefix: str, full_attention: bool, dense: bool = False) -> Shapes:
    shapes: Shapes = {
        "linear_attn.in_proj_qkv.weight": _LARGE if dense else (24, HIDDEN),
        "linear_attn.A_log": (HEADS,),
    }
    if full_attention:
        shapes = {
            "self_attn.q_proj.weight": (2 * HEADS * HEAD, HIDDEN),  # each head's query, then its gate
            "self_attn.k_proj.weight": (GROUPS * HEAD, HIDDEN),
            "self_attn.v_proj.weight": (GROUPS * HEAD, HIDDEN),
            "self_attn.o_proj.weight": (HIDDEN, HEADS * HEAD),
            "self_attn.q_norm.weight": (HEAD,),
            "self_attn.k_norm.weight": (HEAD,),
        }
    shapes |= {"input_layernorm.weight": (HIDDEN,), "post_attention_layernorm.weight": (HIDDEN,)}
    if dense:
        shapes |= _mlp("mlp")
    else:
        shapes |= {"mlp.gate.weight": (EXPERTS, HIDDEN), "mlp.shared_expert_gate.weight": (1, HIDDEN)}
        for part in ("shared_expert", *(f"experts.{expert}" for expert in range(EXPERTS))):
            shapes |= _mlp(f"mlp.{part}")
        if prefix != MTP:
            shapes["mlp.gate.e_score_correction_bias"] = (EXPERTS,)
    return {f"{prefix}.{name}": shape for name, shape in shapes.items()}


@functools.cache
def _shapes() -> Shapes:
    shapes: Shapes = {
        f"{TEXT}.embed_tokens.weight": (VOCABULARY, HIDDEN),
        f"{TEXT}.norm.weight": (HIDDEN,),
        "lm_head.weight": (VOCABULARY, HIDDEN),
    }
    for layer in range(LAYERS):
        shapes |= _layer(f"{TEXT}.layers.{layer}", full_attention=layer % 2 == 1, dense=layer == 0)
    return shapes | _layer(MTP, full_attention=True)


@functools.cache
def at_step(step: int) -> dict[str, Source]:
    """A step changes some bytes of two weights in three. The third goes back to what it was at step 0."""
    weights: dict[str, Source] = {}
    for index, (name, shape) in enumerate(_shapes().items()):
        base = Seeded("float32" if name.endswith(("A_log", "_bias")) else "bfloat16", shape, name)
        data = base.read(0, base.nbytes).copy()
        if step and (index + step) % 3:
            random = np.random.RandomState([index, step])
            places = np.append(random.randint(len(data), size=int(len(data) * _CHANGED_SHARE)), [0, len(data) - 1])
            data[places] ^= random.randint(1, 256, len(places)).astype(np.uint8)
        if is_expert(name):
            data[1::2] &= 0xBF  # without the exponent's top bit every value is finite; the others keep their NaNs
        weights[name] = Exact(base.dtype, shape, data.tobytes())
    return weights


def is_expert(name: str) -> bool:
    return ".experts." in name


def changed_bytes(before: int, after: int) -> dict[str, int]:
    """For each weight that differs between two steps."""
    old, new = ({name: each.read(0, each.nbytes) for name, each in at_step(step).items()} for step in (before, after))
    return {name: count for name in new if (count := int(np.count_nonzero(old[name] != new[name])))}
