"""Reading format version 1, which held in sentences what is now in fields.

This is the only code that reads a message, and the sentences are those of the release that wrote version 1.
"""

import dataclasses
import hashlib
import re

from ascend_hil.errors import Cause, Excuse
from ascend_hil.record.describe import describe_breach
from ascend_hil.record.model import EXPLAINED_BY, FAILURES, NOT_JUDGED, Check, Measurement, Outcome, Place, Raise, Run


def _too_old(feature: str, since: str, subject: str = "verl") -> Excuse:
    return Excuse(Cause.RELEASE_TOO_OLD, subject, feature, since)


# By how the message starts. A named group fills the field of that name.
_EXCUSES = {
    r"this verl does not tell generations apart": _too_old("generations", "0.9.1"),
    r"this verl does not train Qwen3\.5": _too_old("Qwen3.5", "0.8.0"),
    r"this verl has no (?P<feature>delta weight sync|platforms)": _too_old("", "0.9.0"),
    r"this verl does not tell the loader which bucket": _too_old("the last bucket's flag", "0.9.0"),
    r"this verl's \w+ has no (?P<feature>\w+)": _too_old("", "0.9.1"),  # which has every option that was asked for
    r"this megatron-core's GatedDeltaNet refuses": _too_old("packed sequences", "0.18.0", "megatron-core"),
    r"(?P<subject>\S+) is absent, and stack \S+ does not list it": Excuse(Cause.NOT_IN_STACK),
    r"stack \S+ does not pin (?P<subject>[\w-]+)": Excuse(Cause.NOT_IN_STACK),
    r"the vendor's table has no row": Excuse(Cause.NOT_IN_STACK, "torch-npu"),
    r"(?P<subject>\S+) .* is a stand-in for ": Excuse(Cause.STAND_IN),
    r"Megatron is not installed": Excuse(Cause.SUBJECT_ABSENT, "megatron-core"),
    r"verl answers that this node has no IPC|this driver and CANN have no IPC": Excuse(
        Cause.NODE_LACKS_FEATURE, feature="ipc"
    ),
    r"this path listens on every interface|/dev/shm has no room": Excuse(Cause.NODE_LACKS_FEATURE),
    r"needs \d+ devices": Excuse(Cause.TOO_FEW_DEVICES),
    r"only hardware can show this": Excuse(Cause.NO_HARDWARE),
    r"needs a Ray cluster": Excuse(Cause.NO_CLUSTER),
    r"this layout |.*Choose a smaller checkpoint": Excuse(Cause.MODEL_UNSUITED),
    r".*\(the closest stack is ": Excuse(Cause.STACK_NOT_NAMED),
}
_WHERE = re.compile(
    r"(?:token (?P<token>\d{1,9})(?: of sequence (?P<sequence>\d{1,9}))?|(?P<tensor>\S+))"
    r"(?: on rank (?P<rank>\d{1,9}))?"
)
_FIXED_DEFECT = re.compile(r"\AMove to .*\n")
_EXCEPTION = re.compile(r"\b([A-Z]\w*(?:Error|Exception)): ")
_PATHS_AND_NUMBERS = re.compile(r"(?:/[^\s/:'\"]+){2,}|\b0x[0-9a-f]+|\b[0-9a-f]{8,}\b|\b\d+(?:\.\d+)?(?:e[-+]?\d+)?")
_LONGEST_LINE = 1000
_LONGEST_MESSAGE = 4000  # where version 1 cut a message off


def from_version_1(run: Run) -> Run:
    return dataclasses.replace(run, checks=[_check(check) for check in run.checks])


def _check(check: Check) -> Check:
    observations = dict(check.observations)
    explained_by = observations.pop(EXPLAINED_BY, check.explained_by)
    return dataclasses.replace(
        check,
        observations=observations,
        explained_by=explained_by,
        measurements=tuple(map(_measurement, check.measurements)),
        excuse=check.excuse or _excuse(check),
        raised=check.raised or _raised(check),
    )


def _measurement(measurement: Measurement) -> Measurement:
    place = measurement.place
    if place is None and (match := _WHERE.fullmatch(measurement.where)):
        sequence, token, rank = (int(text) if text else None for text in match.group("sequence", "token", "rank"))
        place = Place(match["tensor"], sequence, token, rank)
    return dataclasses.replace(measurement, place=place)


def _excuse(check: Check) -> Excuse | None:
    if check.outcome not in NOT_JUDGED:
        return None
    for pattern, excuse in _EXCUSES.items():
        if match := re.match(pattern, check.message[:_LONGEST_LINE]):
            fields = match.groupdict()
            return Excuse(
                excuse.cause, fields.get("subject", excuse.subject), fields.get("feature", excuse.feature), excuse.since
            )
    if check.outcome is Outcome.NOT_COVERED and check.needs.optional:
        return Excuse(Cause.SUBJECT_ABSENT, check.needs.optional[0])
    return Excuse()


def _raised(check: Check) -> Raise | None:
    """Version 1 kept no origin. A hash of the first line takes its place, so two such runs compare as they did."""
    if check.outcome not in FAILURES | {Outcome.KNOWN_DEFECT}:
        return None
    message = _FIXED_DEFECT.sub("", check.message[:_LONGEST_MESSAGE])
    line = message.strip().partition("\n")[0][:_LONGEST_LINE]
    if check.breaches and line in describe_breach(check.breaches[0]):  # an exception's text came before the breaches
        return None
    exception = _EXCEPTION.search(line)
    wording = hashlib.sha256(_PATHS_AND_NUMBERS.sub("#", line).encode(errors="replace")).hexdigest()[:12]
    return Raise(exception[1] if exception else "unknown", f"version-1:{wording}")
