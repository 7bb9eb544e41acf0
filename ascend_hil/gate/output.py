"""Moved to `ascend_hil.report.gate_output`."""

from ascend_hil.report.gate_output import (
    across_generations,
    decision_document,
    decision_json,
    describe_finding,
    describe_waiver,
    headline,
)

__all__ = [
    "across_generations",
    "decision_document",
    "decision_json",
    "describe_finding",
    "describe_waiver",
    "headline",
]
