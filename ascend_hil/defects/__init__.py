"""Known upstream defects, and whether a failure is one of them."""

from ascend_hil.defects.loading import load_defects
from ascend_hil.defects.matching import identify, identify_all, predicted, resembled
from ascend_hil.defects.model import SEVERITIES, KnownDefect, matches_id
from ascend_hil.defects.predictions import Failure, Thrown

__all__ = [
    "SEVERITIES",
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
