"""The one import that a check needs. A rank program may use it too: it loads neither torch nor pytest."""

from ascend_hil.errors import Cause, Excuse, HilError, NotApplicable, NotCovered, NotRun, Unmet, absent
from ascend_hil.evidence import Measure, Mismatch, expect
from ascend_hil.lab.launcher import Ranks
from ascend_hil.node.generations import traits_of
from ascend_hil.ranks import Program, Rank, RankCrashed, RankError, RankFailure, RankModule, RankTimedOut
from ascend_hil.record.model import Place
from ascend_hil.subjects import features
from ascend_hil.subjects.features import Feature, require_release
from ascend_hil.subjects.lookup import Subjects

__all__ = [
    "Cause",
    "Excuse",
    "Feature",
    "HilError",
    "Measure",
    "Mismatch",
    "NotApplicable",
    "NotCovered",
    "NotRun",
    "Place",
    "Program",
    "Rank",
    "RankCrashed",
    "RankError",
    "RankFailure",
    "RankModule",
    "RankTimedOut",
    "Ranks",
    "Subjects",
    "Unmet",
    "absent",
    "expect",
    "features",
    "require_release",
    "traits_of",
]
