"""The checks that a review makes itself: that a module imports, and that a change leaves the code as it was."""

import time
from collections.abc import Sequence
from dataclasses import replace

from ascend_hil.record.model import REVIEW, Check, Fault, Needs, Outcome, Raise
from ascend_hil.review.choice import DEFAULT_GENERATION

_IMPORTS = f"{REVIEW}::module_imports["


def import_check_id(module: str) -> str:
    return f"{_IMPORTS}{module}]"


def module_of_check(check_id: str) -> str:
    return check_id.removeprefix(_IMPORTS).removesuffix("]")


def import_check(module: str, problem: Sequence[str | None] | None) -> Check:
    """`problem` is what import_each.py wrote."""
    check = _passed(import_check_id(module), f"{module} imports", "The module imports, and has all of its __all__.")
    if problem is None:
        return check
    kind, text, missing = problem
    failed = replace(check, message=f"{kind}: {text}", raised=Raise(str(kind), module))
    if missing and missing.partition(".")[0] != module.partition(".")[0]:  # another package is not installed
        return replace(failed, outcome=Outcome.ERROR, fault=Fault.ENVIRONMENT)
    return replace(failed, outcome=Outcome.FAILED, fault=Fault.SUBJECT)


def same_code_check(subject: str, files: Sequence[str]) -> Check:
    """For `files` that were found to differ in nothing that Python or Hydra reads."""
    promise = f"These files of {subject} differ from the base only in comments, docstrings and layout."
    check = _passed(f"{REVIEW}::same_code", "the code is the same", promise)
    return replace(check, observations={"files": ", ".join(files) or "none differs"})


def _passed(check_id: str, title: str, promise: str) -> Check:
    check = Check(check_id, title, promise, DEFAULT_GENERATION, REVIEW, "quick", Needs(devices=0))
    return replace(check, outcome=Outcome.PASSED, started=time.time())
