"""What each area needs installed. The checks' fixtures and `doctor` call the same functions."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ascend_hil.errors import Cause, Excuse, HilError, NotApplicable, NotCovered
from ascend_hil.node.model import Node
from ascend_hil.record.model import AREAS
from ascend_hil.subjects.features import QWEN3_5, QWEN3_5_MODEL, is_too_old, require_release
from ascend_hil.subjects.lookup import Subjects
from ascend_hil.subjects.megatron import require_megatron
from ascend_hil.subjects.stacks import DEFAULT, stack_named
from ascend_hil.subjects.verl_adapter.features import require_qwen3_5
from ascend_hil.subjects.verl_adapter.transfer import MOONCAKE
from ascend_hil.subjects.vllm import mismatch, require_vllm


def require_verl(subjects: Subjects) -> None:
    if subjects.get("verl") is None:
        raise HilError("verl is not importable", "Run `make sim`, install it, or name a checkout with --verl=PATH.")


def require_verl_with_qwen3_5(subjects: Subjects) -> None:
    """By its files. Only a paste, which has none, is judged by its version."""
    found = subjects.get("verl")
    if found and found.location:
        require_qwen3_5(Path(found.location))
    else:
        require_release(QWEN3_5, found)


def require_transformers_with_qwen3_5(subjects: Subjects) -> None:
    found = subjects.get("transformers")
    remedy = f"Install it with: pip install transformers=={stack_named(DEFAULT).pin('transformers')}"
    if found is None:
        raise HilError("transformers is not installed", remedy)
    if found.location:
        has_it = Path(found.location, "models", "qwen3_5").is_dir()
    else:
        has_it = not is_too_old(QWEN3_5_MODEL, found.version)
    if not has_it:
        raise HilError(f"transformers {found.version} has no Qwen3.5", remedy)


def require_vllm_for_ascend(subjects: Subjects) -> None:
    require_vllm(subjects)
    if problem := mismatch(subjects):
        raise HilError(*problem)


def require_mooncake(subjects: Subjects) -> Path:
    return subjects.require("mooncake", install=MOONCAKE)


def require_mooncake_for_ascend(subjects: Subjects, node: Node) -> None:
    """Any other build would read device addresses as if they were the host's. The simulated device's are."""
    libraries = require_mooncake(subjects).glob("*.so")
    if node.torch_npu_version.endswith("+simulated"):
        return
    if not any(b"libascendcl" in library.read_bytes() for library in libraries):
        raise NotCovered(
            "this Mooncake has no Ascend transport",
            "Install mooncake-transfer-engine-npu.",
            Excuse(Cause.SUBJECT_ABSENT, "mooncake", "Ascend transport"),
        )


def require_slime(subjects: Subjects) -> Path:
    """The folder that holds slime's package, docs and patches."""
    remedy = "make sim (with GitHub in reach, or ASCEND_HIL_SOURCES), or give a checkout with --slime=PATH"
    return subjects.require("slime.backends", install=remedy).parents[1]  # the slime on PyPI is something else


@dataclass(frozen=True)
class AreaRequirement:
    require: Callable[[Subjects], object]  # raises HilError
    areas: tuple[str, ...] = ()  # in which every check needs it
    part_of: tuple[str, ...] = ()  # in which some do


@dataclass(frozen=True)
class UnmetRequirement:
    areas: tuple[str, ...]
    part_of: tuple[str, ...]
    cause: str
    remedy: str


_TRAINING = ("fsdp", "megatron", "rollout", "job", "models")
# tests/stacks/test_requirements.py compares the areas with what the checks ask for.
REQUIREMENTS = (
    AreaRequirement(require_verl, AREAS),
    AreaRequirement(require_verl_with_qwen3_5, _TRAINING, ("transfer", "cluster")),
    AreaRequirement(require_transformers_with_qwen3_5, _TRAINING, ("stack", "transfer", "cluster")),
    AreaRequirement(require_megatron, ("megatron",), ("transfer", "rollout", "job", "models")),
    AreaRequirement(require_vllm_for_ascend, ("rollout",), ("runtime", "job", "models")),
    AreaRequirement(require_mooncake, part_of=("transfer",)),
    AreaRequirement(require_slime, part_of=("algorithm", "transfer")),
)


def unmet_by(subjects: Subjects) -> tuple[UnmetRequirement, ...]:
    unmet = []
    for each in REQUIREMENTS:
        try:
            each.require(subjects)
        except NotApplicable as old:
            remedy = f"Move to {old.excuse.subject} {old.excuse.since} or later."
            unmet.append(UnmetRequirement(each.areas, each.part_of, old.cause, remedy))
        except HilError as error:
            unmet.append(UnmetRequirement(each.areas, each.part_of, error.cause, error.remedy))
    return tuple(unmet)
