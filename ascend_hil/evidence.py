"""What one check leaves for the record: measurements, observations, logs and the devices that it used."""

import hashlib
import math
from collections.abc import Iterable
from pathlib import Path

from ascend_hil.files import write_whole
from ascend_hil.record.model import DeviceUse, Log, Measurement


class Measure:
    """Records numbers beside their limits. A breach fails the check when it ends, so that all of them are kept."""

    def __init__(self) -> None:
        self.measurements: list[Measurement] = []
        self.observations: dict[str, str] = {}

    def at_most(
        self, name: str, value: float, limit: float, *, unit: str = "", where: str = "", series: Iterable[float] = ()
    ) -> None:
        if not math.isfinite(limit):
            raise AssertionError(f"{name} has the limit {limit}, so its reference is not finite")
        self.measurements.append(
            Measurement(name, _finite(value), float(limit), unit, where, tuple(map(_finite, series)))
        )

    def record(self, name: str, value: float, *, unit: str = "") -> None:
        """A number that has no limit, such as a bandwidth."""
        self.measurements.append(Measurement(name, _finite(value), unit=unit))

    def observe(self, name: str, fact: object) -> None:
        """What happened, where no source says what should."""
        self.observations[name] = str(fact)

    def breaches(self) -> list[str]:
        return [_describe(each) for each in self.measurements if not each.within_limit]


class LimitsExceeded(AssertionError):
    def __init__(self, breaches: list[str]) -> None:
        super().__init__("\n".join(breaches))
        self.breaches = breaches


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def _describe(breach: Measurement) -> str:
    value = "not finite" if breach.value is None else f"{breach.value:.3g}"
    where = f" at {breach.where}" if breach.where else ""
    return f"{breach.name} is {value}{where}; the limit is {breach.limit:.3g} {breach.unit}".rstrip()


class Evidence:
    def __init__(self, run_folder: Path, key: str) -> None:
        self.measure = Measure()
        self.logs: list[Log] = []
        self.device_uses: list[DeviceUse] = []
        self._run_folder = run_folder
        self._prefix = hashlib.sha256(key.encode()).hexdigest()[:12]

    def attach(self, name: str, text: str) -> None:
        if text.strip():
            path = f"logs/{self._prefix}-{len(self.logs)}.log"
            write_whole(self._run_folder / path, text)
            self.logs.append(Log(name, path))
