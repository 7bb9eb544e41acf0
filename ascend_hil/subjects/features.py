"""The features that older releases lack, each with the release that brought it."""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from ascend_hil.errors import ApiMoved, Cause, Excuse, HilError, NotApplicable
from ascend_hil.record.model import Subject
from ascend_hil.subjects.provenance import describe


@dataclass(frozen=True)
class Feature:
    subject: str  # by its published name
    name: str
    since: str


# verl's rows are read from the wheels of 0.7.1, 0.8.0, 0.9.0 and 0.9.1.
QWEN3_5 = Feature("verl", "Qwen3.5 training", "0.8.0")
PLATFORMS = Feature("verl", "platform plugins", "0.9.0")
LAST_BUCKET_FLAG = Feature("verl", "flag for the last bucket", "0.9.0")
DELTA_SYNC = Feature("verl", "delta weight sync", "0.9.0")
BANNED_PLACEHOLDERS = Feature("verl", "ban on sampling a picture's placeholders", "0.9.0")
GRADIENT_DTYPE = Feature("verl", "optim.main_grads_dtype", "0.9.0")
V1_TRAINER = Feature("verl", "the V1 trainer", "0.9.0")
HARDWARE_VERSIONS = Feature("verl", "AscendHardwareVersion", "0.9.1")
CACHE_BARRIER = Feature("verl", "barrier before the KV cache wakes", "0.9.1")
ROLLOUT_SWITCH = Feature("verl", "hybrid_rollout.enable_switch", "0.9.1")
QWEN3_5_MODEL = Feature("transformers", "Qwen3.5", "5.2.0")
VALUE_HEAD = Feature("transformers", "Qwen3.5 with a value for each token", "5.9.0")
PACKED_DELTA_NET = Feature("megatron-core", "packed sequences in GatedDeltaNet", "0.18.0")
CUT_DELTA_NET = Feature("megatron-core", "context parallelism in GatedDeltaNet", "0.18.0")
SHARED_KV_HEADS = Feature("megatron-bridge", "TP above Qwen3.5's number of KV heads", "0.5.0")

# Config options that verl 0.7.1 lacks.
OPTIONS = {
    name: Feature("verl", name, since)
    for name, since in {
        "FSDPEngineConfig.entropy_from_logits_chunk_size": "0.9.0",
        "FSDPEngineConfig.pad_to_length": "0.9.0",
        "FSDPEngineConfig.pad_to_length_bucket": "0.9.0",
        "FSDPEngineConfig.use_no_sync_for_gradient_accumulation": "0.9.1",
        "McoreEngineConfig.entropy_from_logits_chunk_size": "0.9.0",
        "McoreEngineConfig.entropy_from_logits_with_chunking": "0.9.0",
        "McoreEngineConfig.pad_to_length": "0.9.0",
        "McoreEngineConfig.pad_to_length_bucket": "0.9.0",
    }.items()
}


def option(name: str) -> Feature:
    """One of verl's config options, as `Class.field`. Every release has those that are not listed."""
    return OPTIONS.get(name, Feature("verl", name, "0"))


def missing(feature: Feature, search_path: Sequence[str] | None = None) -> HilError:
    """What to raise on finding that the feature is not there. In a rank, leave `search_path` out."""
    found = describe(feature.subject, sys.path if search_path is None else search_path)
    return missing_in(feature, found.version if found else None)


def missing_in(feature: Feature, version: str | None) -> HilError:
    """Only a release that is known to be too old is excused. A development version counts as its release."""
    cause = f"{feature.subject} {version or 'of unknown version'} has no {feature.name}"
    if is_too_old(feature, version):
        excuse = Excuse(Cause.RELEASE_TOO_OLD, feature.subject, feature.name, feature.since)
        return NotApplicable(cause, f"That came with {feature.subject} {feature.since}.", excuse)
    moved = ApiMoved(
        f"{cause}: it was renamed, moved or removed",
        "Use a release that this suite knows, or update the suite's adapter in ascend_hil/subjects.",
    )
    moved.shared = f"{feature.subject} {feature.name}"
    return moved


def require_release(feature: Feature, found: Subject | None) -> None:
    """For a feature that shows only when it is used. Any release that is not known to be too old is tried."""
    if found and isinstance(error := missing_in(feature, found.version), NotApplicable):
        raise error


def is_too_old(feature: Feature, version: str | None) -> bool:
    return () < _release(version or "") < _release(feature.since)


def _release(version: str) -> tuple[int, ...]:
    """Empty where the version is unknown. Builds without one call themselves 0, 0.0.0 or 0+something.

    Ranks need only the standard library, so this cannot use `versions.parse_version`.
    """
    numbers = re.match(r"v?(\d+)\.(\d+)(?:\.(\d+))?", version)
    release = tuple(map(int, numbers.groups("0"))) if numbers else ()
    return release if any(release) else ()
