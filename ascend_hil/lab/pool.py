"""The devices that a run may use, and lending them to one launch at a time."""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from ascend_hil.errors import Cause, Excuse, HilError, NotRun, Unmet
from ascend_hil.lab.settings import Settings, spell_devices
from ascend_hil.node.mask import MASK_VARIABLE, visible_logical_ids
from ascend_hil.node.model import Device, is_busy, is_healthy, warns, why_unusable
from ascend_hil.node.smi import info_from, run_smi
from ascend_hil.ranks.leases import Leases

_RELEASE_SECONDS = 15.0  # the driver frees a device some time after its process has gone
_RETRY_SECONDS = (1.0, 5.0)  # npu-smi can fail or time out while other processes set their devices up


class DeviceListing:
    """Asks npu-smi for the devices, and keeps its words: they are the evidence if the next launch fails."""

    text = ""

    def __call__(self) -> Sequence[Device]:
        self.text = run_smi("info")
        return info_from(self.text).devices


def list_with_retries(listing: Callable[[], Sequence[Device]]) -> Sequence[Device]:
    for pause in _RETRY_SECONDS:
        with suppress(HilError):
            return listing()
        time.sleep(pause)
    return listing()


def allowed_devices(devices: Sequence[Device], wanted: Sequence[int] | None, mask: str | None) -> list[Device]:
    """Those within both --devices and ASCEND_RT_VISIBLE_DEVICES."""
    visible = visible_logical_ids(mask, len(devices))
    if missing := [each for each in wanted or () if each not in visible]:
        within = "" if mask is None else f" within ASCEND_RT_VISIBLE_DEVICES={mask}"
        raise HilError(
            f"--devices names {spell_devices(missing)}, but this node has {spell_devices(visible)}{within}",
            "Give logical ids, which count the chips from 0; `ascend-hil doctor` shows them beside the cards.",
        )
    return [device for device in devices if device.logical_id in (wanted or visible)]


class DevicePool:
    """Without `leases`, the node is this process's own simulation, which nobody else can use or break."""

    def __init__(
        self,
        devices: Sequence[Device],
        leases: Leases | None = None,
        listing: Callable[[], Sequence[Device]] | None = None,
        scale: float = 1.0,
        named: bool = False,
    ) -> None:
        self._leases = leases
        self._listing = listing
        self._scale = scale
        self._named = named
        self.left_alone: dict[int, str] = {}
        self._lost: dict[int, str] = {}
        for device in devices:
            lent_to_another_run = leases is not None and is_busy(device) and leases.held(device.physical_id)
            if (reason := why_unusable(device, named)) and not lent_to_another_run:
                hint = "" if why_unusable(device, named=True) else " (--devices overrides that)"
                self.left_alone[device.logical_id] = reason + hint
        self.devices = [device for device in devices if device.logical_id not in self.left_alone]

        if not self.devices:
            raise HilError(f"no device is free: {'; '.join(self.notes())}", "Wait, or choose others with --devices.")

    @property
    def last_listing(self) -> str:
        """What npu-smi printed before the latest loan."""
        return self._listing.text if isinstance(self._listing, DeviceListing) else ""

    def notes(self) -> list[str]:
        notes = [f"device {device} is left alone: {reason}" for device, reason in self.left_alone.items()]
        warning = [device.logical_id for device in self.devices if warns(device)]
        return notes + [
            f"device {device} is used although its health is Warning: --devices names it" for device in warning
        ]

    def require(self, count: int) -> None:
        if count > len(self.devices):
            raise Unmet(
                f"needs {count} devices, and this run has {len(self.devices)}",
                "Give it more with --devices.",
                Excuse(Cause.TOO_FEW_DEVICES),
            )

    def give_up(self, reasons: Mapping[int, str]) -> None:
        self._lost |= reasons

    @contextmanager
    def lend(self, count: int, seconds: float) -> Iterator[list[Device]]:
        self.require(count)
        if self._leases is None:
            yield self.devices[:count]
            return
        while True:
            with self._leases.hold([device.physical_id for device in self._remaining(count)], count, seconds) as ids:
                lent = [device for device in self.devices if device.physical_id in ids]
                if not (problems := self._problems(lent)):
                    yield lent
                    return
                self._lost |= problems

    @contextmanager
    def lend_exactly(self, logical_ids: Sequence[int], seconds: float) -> Iterator[list[Device]]:
        """These devices and no others, even if the run has given them up."""
        lent = [device for device in self.devices if device.logical_id in logical_ids]
        if self._leases is None:
            yield lent
            return
        with self._leases.hold([device.physical_id for device in lent], len(lent), seconds):
            if problems := self._problems(lent):
                raise NotRun(next(iter(problems.values())), "See `ascend-hil doctor`.")
            yield lent

    def _remaining(self, count: int) -> list[Device]:
        remaining = [device for device in self.devices if device.logical_id not in self._lost]
        if len(remaining) < count:
            losses = "; ".join(f"device {device} was lost: {reason}" for device, reason in self._lost.items())
            raise NotRun(losses, "See `ascend-hil doctor`, then rerun what is missing.")
        return remaining

    def _problems(self, devices: Sequence[Device]) -> dict[int, str]:
        """A colleague may have started a job since the run began, and a crash may have taken a chip down."""
        end = time.monotonic() + _RELEASE_SECONDS * self._scale
        while True:
            try:
                listed = {
                    each.physical_id: each for each in (list_with_retries(self._listing) if self._listing else devices)
                }
            except HilError as error:
                return {device.logical_id: error.cause for device in devices}
            now = {device.logical_id: listed.get(device.physical_id) for device in devices}
            if not any(map(self._may_become_free, now.values())) or time.monotonic() >= end:
                break
            time.sleep(0.5)
        return {device: reason for device, state in now.items() if (reason := self._problem(state))}

    def _may_become_free(self, device: Device | None) -> bool:
        return device is not None and is_healthy(device, self._named) and is_busy(device)

    def _problem(self, device: Device | None) -> str | None:
        return why_unusable(device, self._named) if device else "npu-smi no longer lists it"


def found_pool(devices: Sequence[Device], settings: Settings, leases: Leases | None = None) -> DevicePool:
    """The run's share of a node that others may use too."""
    allowed = allowed_devices(devices, settings.devices, os.environ.get(MASK_VARIABLE))
    return DevicePool(allowed, leases, DeviceListing(), settings.deadline_scale, named=settings.devices is not None)
