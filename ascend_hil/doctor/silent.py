"""The known defects by which this stack gives wrong results without an error."""

import re

from ascend_hil.defects import KnownDefect, load_defects
from ascend_hil.defects.versions import in_range
from ascend_hil.doctor.model import Facts
from ascend_hil.node.generations import GENERATIONS, OTHER
from ascend_hil.paths import root

OLDEST_VERL = "0.7.1"  # that the known defects were tried on
_GENERATION = re.compile(rf"\[({'|'.join(GENERATIONS)})\b")

# These change log-probs, gradients or the rollout's weights. The most common settings come first.
WORST = (
    "transformers-mrope-rows-reach-attention",
    "verl-packed-without-boundaries",
    "verl-packed-state-leak",
    "verl-critic-packed-state-leak",
    "verl-merged-lora-export-is-stale",
    "verl-fused-untied-head",
    "verl-square-experts-transposed",
    "megatron-expert-gradients-without-ep",
    "megatron-out-norm-gradient",
)


def silent_defects(facts: Facts) -> list[KnownDefect]:
    """Those that the versions are sure to have, worst first."""
    subjects = [each for each in facts.subjects if each.name != "verl" or not verl_is_unstudied(facts)]
    present = (each for each in load_defects(root() / "suites") if each.present_in(subjects))
    return sorted((each for each in present if each.summary().changes_results and _reaches(each, facts)), key=_rank)


def verl_is_unstudied(facts: Facts) -> bool:
    """A range such as `<0.9.0` was never tried on such a release, which may lack the code altogether."""
    return in_range(facts.verl.version, f"<{OLDEST_VERL}") is True


def _reaches(defect: KnownDefect, facts: Facts) -> bool:
    """A defect that shows only in the checks of other generations does not."""
    named = [_GENERATION.search(check) for check in defect.checks]
    return facts.generation == OTHER or any(not each or each[1] == facts.generation for each in named)


def _rank(defect: KnownDefect) -> tuple[object, ...]:
    """As everywhere, except that the worst lead their kind: the screen has room for only a few."""
    kind, *rest = defect.summary().rank
    return kind, WORST.index(defect.id) if defect.id in WORST else len(WORST), *rest
