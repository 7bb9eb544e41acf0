"""The families that the checks have cases for, and how paths name a model. Any other family needs no row."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Family:
    name: str
    model_types: tuple[str, ...]
    spelling: str  # a pattern for its name in a path, in lower case
    has_tensor_table: bool = False  # written out by hand, so that its toys need nothing from transformers
    softmax_router: bool = False  # the reference can replay its routes, and add its losses
    norms_heads: bool = False  # attention has a norm for each head's queries and keys
    processors: tuple[str, ...] = ()  # of pictures and of videos, where the model's type does not tell transformers
    stored_transposed: tuple[str, ...] = ()  # transformers loads these either way round, and so does not tell


_QWEN3, _QWEN2_5 = r"qwen[-_]?3", r"qwen[-_]?2(?:[._p-]?5)?"
_EXPERTS = ("experts.gate_up_proj", "experts.down_proj")
_PROCESSORS = ("Qwen2VLImageProcessor", "Qwen3VLVideoProcessor")
# For a path, the first that fits decides. Qwen3.6 and later have Qwen3.5's architecture.
FAMILIES = (
    Family(
        "Qwen3.5",
        ("qwen3_5", "qwen3_5_moe"),
        rf"{_QWEN3}[._p-]?[5-9](?!\d|\.\d|b)",
        has_tensor_table=True,
        processors=_PROCESSORS,
        softmax_router=True,
    ),
    Family("Qwen3-Next", ("qwen3_next",), rf"{_QWEN3}[-_]?(?:coder-)?next", softmax_router=True, norms_heads=True),
    Family(
        "Qwen3-VL",
        ("qwen3_vl", "qwen3_vl_moe"),
        rf"{_QWEN3}[-_]?vl",
        softmax_router=True,
        norms_heads=True,
        processors=_PROCESSORS,
        stored_transposed=_EXPERTS,
    ),
    Family("Qwen3", ("qwen3", "qwen3_moe"), _QWEN3, softmax_router=True, norms_heads=True),
    Family("Qwen2.5-VL", ("qwen2_5_vl",), rf"{_QWEN2_5}[-_]?vl"),
    Family("Qwen2.5", ("qwen2",), rf"{_QWEN2_5}(?!\d)|qwq|distill[-_]qwen"),
    Family("Llama", ("llama",), r"llama(?![-_]?factory)"),
    Family("DeepSeek-V3", ("deepseek_v3",), r"deepseek"),
    Family("Moonlight", (), r"moonlight"),  # it has that architecture
)
_NORM, _MLP, _ROTARY, _MOE = "npu_rms_norm", "npu_swiglu", "npu_rotary_mul", "npu_grouped_matmul"
# The models of the `models` area, each with the operators that verl's NPU patches make it call.
EXAMPLES = {
    "Qwen2.5-7B": (_NORM, _MLP, _ROTARY),
    "Qwen3-8B": (_NORM, _MLP, _ROTARY),
    "Qwen3-30B-A3B": (_NORM, _ROTARY, _MOE),
    "Qwen2.5-VL-3B": (_NORM, _MLP),
    "Qwen3-VL-8B": (_NORM, _MLP),
    "Qwen3-VL-30B-A3B": (_NORM, _ROTARY, _MOE),
    "Qwen3-Next-80B-A3B": (_NORM, _ROTARY, _MOE),
    "DeepSeek-V3": (),
    "Moonlight-16B-A3B": (),
    "Llama-3.2-3B": (),
}
EXAMPLES_OF_DEFECTS = ("Mistral-7B-v0.1", "GLM-5")  # each has a trait that none of those has
OTHER_FAMILY = "another family"
_OTHER_NAMES = re.compile(
    r"kimi|mi[sx]tral|gemma|minimax|minicpm|intern(?:lm|vl)|baichuan|nemotron|smollm|pangu|gpt-oss|seed-oss|qwen1\.5"
    r"|granite|falcon|hunyuan|ernie|exaone|command-r|jamba|mamba|starcoder|llava|gpt2|longcat|telechat"
    r"|(?<![a-z])(?:(?:chat)?glm|olmo|mimo|phi)(?![a-z])"
)


def family_of(model_type: str) -> Family:
    return next((each for each in FAMILIES if model_type in each.model_types), Family(model_type, (model_type,), ""))


def family_named_in(text: str) -> str | None:
    if found := next((each for each in FAMILIES if re.search(each.spelling, text.lower())), None):
        return found.name
    return OTHER_FAMILY if _OTHER_NAMES.search(text.lower()) else None
