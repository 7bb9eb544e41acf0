"""Did every weight arrive? Digests of raw bytes, and a comparison that says what a fault looks like.

Importing this package does not import torch.
"""

from ascend_hil.integrity.comparison import compare, verify
from ascend_hil.integrity.findings import Finding, Look, MismatchKind, WeightsDiffer, assert_intact
from ascend_hil.integrity.sources import Exact, Fingerprint, Seeded, Source, digest, fingerprinting, fingerprints

__all__ = [
    "Exact",
    "Finding",
    "Fingerprint",
    "Look",
    "MismatchKind",
    "Seeded",
    "Source",
    "WeightsDiffer",
    "assert_intact",
    "compare",
    "digest",
    "fingerprinting",
    "fingerprints",
    "verify",
]
