"""What each area needs installed. The checks' fixtures and `doctor` call the same functions."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from ascend_hil.errors import Cause, Excuse, HilError, NotApplicable, NotCovered, absent
from ascend_hil.node.model import Node
from ascend_hil.record.model import AREAS, Subject
from ascend_hil.subjects.features import QWEN3_5, QWEN3_5_MODEL, is_too_old, missing, require_release
from ascend_hil.subjects.lookup import Subjects
from ascend_hil.subjects.megatron import require_megatron
from ascend_hil.subjects.stacks import DEFAULT, stack_named
from ascend_hil.subjects.verl_adapter.transfer import MOONCAKE
from ascend_hil.subjects.versions import parse_version

_TRAINING = ("fsdp", "megatron", "rollout", "job", "models")

_VLLM, _PLUGIN = "vllm", "vllm-ascend"


def require_verl(subjects: Subjects) -> None:
    if subjects.get("verl") is None:
        raise HilError("verl is not importable", "Run `make sim`, install it, or name a checkout with --verl=PATH.")


def require_verl_with_qwen3_5(subjects: Subjects) -> None:
    """By its files. Only a paste, which has none, is judged by its version."""
    found = subjects.get("verl")
    if not (found and found.location):
        require_release(QWEN3_5, found)
        return
    verl = Path(found.location)
    patches = verl / "models" / "transformers" / "monkey_patch.py"
    # A release whose patches have only moved is not excused: its checks run, and say what they miss.
    if patches.is_file() and "qwen3_5" not in patches.read_text() and not any(verl.rglob("qwen3_5*.py")):
        raise missing(QWEN3_5, [str(verl.parent)])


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
    """One reason, whichever package is absent."""
    if lacking := [name for name in (_VLLM, _PLUGIN) if subjects.get(name) is None]:
        remedy = f"Run `make sim`, or on a lab node: pip install {_known_pair()}"
        raise NotCovered(f"vLLM is not installed: no {' and no '.join(lacking)}", remedy, absent(lacking[0]))
    if problem := vllm_mismatch(subjects):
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


def vllm_mismatch(subjects: Subjects) -> tuple[str, str] | None:
    """A cause and a remedy. A release of the plugin takes its number from the series of vLLM that it patches.

    See docs/source/community/versioning_policy.md in vllm-ascend. A build from a branch may follow a later vLLM.
    """
    vllm, plugin = (_release(subjects.get(name)) for name in (_VLLM, _PLUGIN))
    if vllm is None or plugin is None or vllm.release[:2] == plugin.release[:2]:
        return None
    series = f"{plugin.major}.{plugin.minor}"
    return (
        f"vllm-ascend {plugin} is made for vLLM {series}, and vLLM is {vllm}",
        f"Install the two from one series, as in: pip install {_known_pair()}",
    )


def _release(subject: Subject | None) -> Version | None:
    version = parse_version(subject.version if subject else None)
    return version if version and not version.is_devrelease and any(version.release) else None


def _known_pair() -> str:
    return " ".join(pin.package + pin.versions for pin in stack_named(DEFAULT).pins if pin.package in (_VLLM, _PLUGIN))
