"""A toy of any model that transformers knows, made once from its published config."""

from pathlib import Path

import xxhash

from ascend_hil import models
from ascend_hil.lab.launcher import Ranks
from ascend_hil.models.info import ModelInfo
from ascend_hil.models.shrinking import Scale
from ascend_hil.models.toy import Toy
from ascend_hil.subjects.lookup import Subjects
from ascend_hil.training.reference import cached, fingerprint_for, reference_programs


def toy_of(info: ModelInfo, scale: Scale, ranks: Ranks, subject: Subjects) -> Toy:
    rules = [file.read_bytes() for file in sorted(Path(models.__file__).parent.glob("*.py"))]
    depends_on = info.name, info.config, scale, rules, fingerprint_for(info, subject)
    key = xxhash.xxh3_128_hexdigest(repr(depends_on).encode())
    return cached(key, lambda: ranks.run(reference_programs.make_toy, info.name, info.config, scale)[0])
