"""The results of checks on earlier versions. They are cached, since many changes start from one base."""

import hashlib
import json
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from ascend_hil.errors import Cause, Excuse
from ascend_hil.files import write_whole
from ascend_hil.paths import cache_dir
from ascend_hil.record.model import REVIEW, Check, Fault, Outcome, Subject
from ascend_hil.review.own_checks import module_of_check
from ascend_hil.review.reach.outline import module_of
from ascend_hil.review.runner import Runner, Version
from ascend_hil.subjects.digests import suite_digest
from ascend_hil.validation import from_json, to_json

_SETTLED = (Outcome.PASSED, Outcome.KNOWN_DEFECT, Outcome.FAILED, Outcome.NOT_APPLICABLE)  # the rest may be chance


class Results:
    def __init__(self, runner: Runner, others: Sequence[Subject]) -> None:
        """`others` are the subjects that stay as they are installed."""
        self._runner = runner
        self._setting = repr((sys.version, others))

    def of(self, version: Version, wanted: Sequence[Check]) -> dict[str, Check]:
        """By id. It runs the checks that it does not know. One that this version lacks is not applicable."""
        known = self.known(version)
        if missing := [check for check in wanted if check.id not in known]:
            copy = self._runner.copy(version)
            known |= self._run(version, copy, missing)
            # A shared launch that fails gives only its first check a result.
            if again := [check for check in missing if _left_out(known[check.id], check)]:
                known |= self._run(version, copy, again)
        return known

    def known(self, version: Version) -> dict[str, Check]:
        file = self._file(version)
        checks = [from_json(Check, each) for each in json.loads(file.read_text())] if file.exists() else []
        return {check.id: check for check in checks}

    def keep(self, version: Version, checks: Iterable[Check]) -> None:
        settled = {c.id: c for c in checks if c.outcome in _SETTLED and c.fault in (None, Fault.SUBJECT)}
        write_whole(self._file(version), json.dumps(to_json(list((self.known(version) | settled).values()))))

    def _run(self, version: Version, copy: Path, wanted: Sequence[Check]) -> dict[str, Check]:
        modules = [module_of_check(check.id) for check in wanted if check.area == REVIEW]
        present = {module_of(file) for file in version.files if file.endswith(".py")}
        checks = self._runner.imports(copy, own) if (own := [each for each in modules if each in present]) else []
        if others := [check for check in wanted if check.area != REVIEW]:
            results = self._runner.run(copy, self._runner.selecting(others), sum(c.duration for c in others)).checks
            if any(check.outcome is Outcome.ERROR for check in results):
                self._runner.require_import(copy)
            checks += results
        self.keep(version, checks)
        return {check.id: _absent(check) for check in wanted} | {check.id: check for check in checks}

    def _file(self, version: Version) -> Path:
        key = hashlib.sha256((suite_digest() + self._setting).encode())
        for name in sorted(version.files):
            key.update(hashlib.sha256(repr(name).encode() + version.files[name]).digest())
        return cache_dir("reviews") / f"{key.hexdigest()[:24]}.json"


def _absent(check: Check) -> Check:
    """For a module or a script that a version does not have yet."""
    described = (check.id, check.title, check.promise, check.generation, check.area, check.level)
    return Check(*described, outcome=Outcome.NOT_APPLICABLE, excuse=Excuse(Cause.RELEASE_TOO_OLD))


def _left_out(earlier: Check, wanted: Check) -> bool:
    return earlier.outcome is Outcome.NOT_RUN and wanted.outcome is not Outcome.NOT_RUN
