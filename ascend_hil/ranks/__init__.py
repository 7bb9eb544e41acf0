"""Run a plain function on N devices in child processes, with a deadline."""

from ascend_hil.ranks.failures import RankCrashed, RankError, RankFailure, RankTimedOut
from ascend_hil.ranks.program import Imports, Program, Rank, RankModule

__all__ = ["Imports", "Program", "Rank", "RankCrashed", "RankError", "RankFailure", "RankModule", "RankTimedOut"]
