"""Conformance checks for RL training on Ascend NPUs: node probing, ranks, the run record and the gate."""

__version__ = "0.1.0"
