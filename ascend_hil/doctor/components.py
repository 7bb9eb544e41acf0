"""The parts of a stack that `doctor` reports, and how people spell their names."""

import re
from dataclasses import dataclass

from packaging.version import Version

from ascend_hil.subjects.versions import parse_version


@dataclass(frozen=True)
class Component:
    label: str
    spelling: str  # a regular expression, in which a space is any one separator or none
    majors: range  # a number outside it is something else: NVIDIA's driver, a product's release, a size


# By published name. A longer name comes before the one that it starts with.
COMPONENTS = {
    "driver": Component(
        "Driver", "(?:ascend |npu )?(?:hdk(?: driver)?|driver)|(?:昇腾|npu)? 驱动(?:程序)?", range(20, 40)
    ),
    "cann": Component("CANN", "(?:ascend )?(?:cann(?: toolkit)?)|ascend toolkit", range(5, 20)),
    "torch-npu": Component("torch_npu", "(?:py)?torch npu|ascend extension for pytorch|pta", range(1, 4)),
    "torch": Component("torch", "(?:py)?torch", range(1, 4)),
    "verl": Component("verl", "verl", range(2)),
    "transformers": Component("transformers", "transformers", range(4, 8)),
    "vllm-ascend": Component("vllm-ascend", "vllm ascend(?: plugin)?", range(2)),
    "vllm": Component("vLLM", "vllm", range(2)),
    "triton-ascend": Component("triton-ascend", "triton ascend", range(3, 6)),
    "mindspeed": Component("MindSpeed", "mindspeed(?: core)?", range(1)),
    "megatron-bridge": Component("megatron-bridge", "megatron bridge", range(2)),
    "megatron-core": Component("megatron-core", "megatron(?: core| lm)?|mcore", range(2)),
    "slime": Component("slime", "slime", range(2)),
}
NOT_PYTHON = ("driver", "cann")


def label_of(name: str) -> str:
    return COMPONENTS[name].label


def exact(version: str | None) -> Version | None:
    """None also for `2.7`, which names a series: its releases differ in what they pair with."""
    if not re.match(r"[0-9]{1,9}\.[0-9]{1,9}\.[0-9]", version or ""):
        return None
    return parse_version(version)
