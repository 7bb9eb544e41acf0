"""Known upstream defects, and whether a failure is one of them."""

from ascend_hil.defects.loading import load_defects
from ascend_hil.defects.model import KnownDefect, identify, identify_all, matches_id, predicted, resembled
from ascend_hil.defects.predictions import Failure, Thrown

__all__ = [
    "Failure",
    "KnownDefect",
    "Thrown",
    "identify",
    "identify_all",
    "load_defects",
    "matches_id",
    "predicted",
    "resembled",
]
