"""Tries a node before the first check: which of its devices are bad, and whether its ranks can be forked."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from ascend_hil.errors import HilError, NotRun
from ascend_hil.evidence import Evidence
from ascend_hil.lab.fork_servers import NeedsRuntime
from ascend_hil.lab.lab import Lab
from ascend_hil.lab.launcher import Ranks
from ascend_hil.node.model import is_healthy
from ascend_hil.ranks.failures import RankFailure, Unstoppable
from ascend_hil.ranks.program import RankModule
from ascend_hil.record.model import DeviceResult, Fault
from ascend_hil.text import one_line

Steps = Mapping[str, str]  # for each step of one device, what was wrong, or nothing
Attempt = Callable[[Sequence[int]], Sequence[Steps]]  # one launch on these logical ids

try_device = RankModule("ascend_hil.lab.device_trial").try_device

_COLLECTIVE = "collective"
_LAUNCH = "launch"  # it raised, crashed or hung, in whichever step
_LEASE = "lease"  # it has been taken, or has gone, since the run began


def give_up_bad_devices(lab: Lab, folder: Path) -> dict[int, str]:
    """Before the first check. If no device is good the cause is not in the devices, and all stay in use."""
    with contextlib.suppress(HilError, RankFailure):  # the check meets it again, and reports it
        tried = [result for result in screened(lab, lab.own_node.generation, folder).devices if not result.not_tried]
        in_use = {device.logical_id for device in lab.pool(lab.own_node.generation).devices}
        bad = {result.logical_id: result.problem for result in tried if result.problem and result.logical_id in in_use}
        if any(not result.problem for result in tried):
            lab.give_up_devices(bad)
            return bad
    return {}


def screened(lab: Lab, generation: str, folder: Path, attempt: int = 1) -> Evidence:
    """Made once for a run, whichever of its processes asks. `folder` is the run's."""
    key = f"every-device-{generation}-{attempt}"
    return lab.shared_launches.result(key, functools.partial(_screen, lab, generation, Evidence(folder, key)))


def find_bad_devices(devices: Sequence[int], attempt: Attempt) -> dict[int, Steps]:
    """A healthy node takes one launch. A bad device spoils it for all, so then each is tried alone."""
    together = dict(zip(devices, attempt(devices), strict=True))
    if _all_right(together) or len(devices) == 1:
        return together
    alone = {device: attempt([device])[0] for device in devices}
    good = [device for device in devices if not first_problem(alone[device])]
    if len(good) < 2:
        return alone
    if len(good) < len(devices):
        together = dict(zip(good, attempt(good), strict=True))
    if not _all_right(together) and (unreachable := _unreachable(good, attempt)):
        rest = [device for device in good if device not in unreachable]
        together = dict(zip(rest, attempt(rest), strict=True)) | unreachable
    # Each of these works alone, so whatever went wrong among them is the collective's.
    joined = {device: {_COLLECTIVE: next(filter(None, steps.values()), "")} for device, steps in together.items()}
    return {device: {**alone[device], **joined.get(device, {})} for device in devices}


def first_problem(steps: Steps) -> str:
    return next((f"{step}: {problem}" for step, problem in steps.items() if problem), "")


def prove_forking(lab: Lab, on_devices: bool) -> str | None:
    """Why this node's ranks cannot be forked, if they cannot. The run then spawns them.

    A run that needs no device leases none for this.
    """
    if not lab.helpers.forks_ranks:
        return None
    try:
        lab.helpers.wait_for_verl()
        failure = _problem_of_forked_ranks(lab) if on_devices else None
    except (HilError, RankFailure, NeedsRuntime) as error:
        failure = one_line(error.cause if isinstance(error, HilError) else str(error))
    if failure:
        lab.helpers.stop_forking()
    return failure


def _all_right(results: Mapping[int, Steps]) -> bool:
    return not any(map(first_problem, results.values()))


def _unreachable(devices: Sequence[int], attempt: Attempt) -> dict[int, Steps]:
    """The devices that cannot join one which is known to work in a pair. Empty if no pair of neighbours works."""
    pairs = itertools.pairwise(devices) if len(devices) > 2 else ()
    pair = next((pair for pair in pairs if not any(map(first_problem, attempt(pair)))), None)
    if pair is None:
        return {}
    failed = {}
    for device in devices:
        if device not in pair and (wrong := list(filter(first_problem, attempt(sorted([pair[0], device]))))):
            failed[device] = wrong[0]
    return failed


def _screen(lab: Lab, generation: str, evidence: Evidence) -> Evidence:
    site = lab.site(generation)
    devices = [device.logical_id for device in site.pool.devices]
    attempt = functools.partial(_attempt, lab, generation, evidence)
    if lab.cluster:  # Ray chooses the devices, so they can only be tried all at once
        results = attempt(devices)
        found = dict(
            zip(evidence.device_uses[0].logical_ids if evidence.device_uses else devices, results, strict=True)
        )
    else:
        found = find_bad_devices(devices, attempt)
    rows = [_row(device, steps) for device, steps in found.items()]
    for device in site.node.devices:
        if reason := site.pool.left_alone.get(device.logical_id):
            if lab.settings.devices and not is_healthy(device, named=True):  # it was booked, so it has to work
                rows.append(DeviceResult(device.logical_id, problem=reason))
            else:
                rows.append(DeviceResult(device.logical_id, not_tried=reason))
    evidence.devices += sorted(rows, key=lambda row: row.logical_id)
    return evidence


def _attempt(lab: Lab, generation: str, evidence: Evidence, devices: Sequence[int]) -> list[Steps]:
    try:
        return Ranks(lab, generation, evidence, len(devices), exactly=devices).run(try_device, count=len(devices))
    except NotRun as error:
        return [{_LEASE: error.cause}] * len(devices)
    except Unstoppable as error:
        return [{_LAUNCH: error.cause}] * len(devices)
    except RankFailure as error:
        if error.fault is not Fault.SUBJECT:  # a fault of ours, or a full disk, says nothing of the device
            raise
        return [{_LAUNCH: one_line(str(error))}] * len(devices)


def _row(device: int, steps: Steps) -> DeviceResult:
    if _LEASE in steps:
        return DeviceResult(device, not_tried=steps[_LEASE])
    return DeviceResult(device, tuple(step for step, problem in steps.items() if not problem), first_problem(steps))


def _problem_of_forked_ranks(lab: Lab) -> str | None:
    generation = lab.own_node.generation
    count = min(2, len(lab.pool(generation).devices))
    (lab.helpers.scratch / "logs").mkdir(exist_ok=True)
    ranks = Ranks(lab, generation, Evidence(lab.helpers.scratch, "fork proof"), count)
    problems = [first_problem(steps) for steps in ranks.run(try_device, count=count)]
    if lab.helpers.spawns(try_device.imports):
        return "the runtime of a forked rank does not follow its mask"
    return next(filter(None, problems), None)
