"""What one check leaves for the record: measurements, observations, logs and the devices that it used."""

import contextlib
import hashlib
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ascend_hil.files import write_whole
from ascend_hil.ranks.races import Race
from ascend_hil.record.describe import describe_breach, describe_difference
from ascend_hil.record.model import (
    AttachedFile,
    DeviceResult,
    DeviceUse,
    Difference,
    Divergence,
    Launched,
    Log,
    Measurement,
    Place,
    Step,
)
from ascend_hil.text import figure, one_line

KNOWN_ERROR = "distance-from-known-error"  # a quantity
KNOWN_ERROR_NAME = "distance from the result that the known defect gives"


@dataclass(frozen=True)
class Reading:
    """One value of a measurement, as known defects see it."""

    quantity: str
    value: float | None  # None stands for NaN or infinity
    place: Place = field(default_factory=Place)


class Measure:
    """Records numbers with their limits. A breach fails the check when it ends, so that all of them are kept.

    A `name` is for people and may be reworded. Known defects refer to the `quantity`, which defaults to the name.
    """

    def __init__(self, simulated_device: bool = True) -> None:
        self.simulated_device = simulated_device
        self.measurements: list[Measurement] = []
        self.observations: dict[str, str] = {}
        self.differences: list[Difference] = []
        self.divergence: Divergence | None = None
        self._quantities: dict[str, str] = {}  # by name
        self._places_over_limit: dict[int, list[tuple[Place, float]]] = {}  # by index in `measurements`
        self._unexplained: list[str] = []

    def at_most(
        self,
        name: str,
        value: float,
        limit: float,
        *,
        unit: str = "",
        where: str = "",
        series: Iterable[float] = (),
        place: Place | None = None,
        quantity: str = "",
        explained: bool = False,
    ) -> None:
        if not math.isfinite(limit):
            raise AssertionError(f"{name} has the limit {limit}, so its reference is not finite")
        self._quantities[name] = quantity or name
        self.measurements.append(
            Measurement(name, _finite(value), float(limit), unit, where, tuple(map(_finite, series)), place, explained)
        )

    def each_at_most(
        self,
        name: str,
        values: Mapping[Place, float],
        limit: float,
        *,
        unit: str = "",
        where: str = "",
        quantity: str = "",
    ) -> None:
        """One measurement for many tensors or tokens, which names the worst of them."""
        if not values:
            raise AssertionError(f"{name}: there is nothing to compare")
        worst = worst_of(values)
        series = [float(f"{value:.3g}") for value in values.values()] if len(values) > 1 else []
        where = where or describe_place(worst)
        self.at_most(name, values[worst], limit, unit=unit, where=where, series=series, place=worst, quantity=quantity)
        over = [(place, value) for place, value in values.items() if _severity(value) > limit]
        self._places_over_limit[len(self.measurements) - 1] = over

    def record(self, name: str, value: float, *, unit: str = "", quantity: str = "") -> None:
        """A number that has no limit, such as a bandwidth."""
        self._quantities[name] = quantity or name
        self.measurements.append(Measurement(name, _finite(value), unit=unit))

    @contextlib.contextmanager
    def against_known_error(self) -> Iterator["Measure"]:
        """For comparisons that allow for a known defect: with its exact wrong result, or after it is undone.

        Only the worst is recorded, with no limit. The defect's entry `requires` it to be small, so a second fault
        cannot hide under the defect's larger error.
        """
        yield (known := Measure())
        worst = max(_times_the_limit(each.value, each.limit) for each in known.measurements if each.limit is not None)
        self.record(KNOWN_ERROR_NAME, worst, unit="times the usual limit", quantity=KNOWN_ERROR)
        self._unexplained += [f"with the known defect allowed for, {line}" for line in known.breaches()]

    def observe(self, name: str, fact: object) -> None:
        """What happened, where no source says what should."""
        self.observations[name] = str(fact)

    def as_simulated(self, name: str, found: object, simulated: object, *, agrees: bool | None = None) -> None:
        """For what only our model of the hardware says, such as a memory figure or an error's text.

        Another answer fails the check on the simulated device. On any other it is reported as a difference.
        `agrees` takes the place of `found == simulated`. Never use this for a result, which is right or wrong.
        """
        __tracebackhide__ = True
        if not (found == simulated if agrees is None else agrees):
            difference = Difference(name, one_line(str(simulated)), one_line(str(found)))
            expect(not self.simulated_device, describe_difference(difference))
            self.differences.append(difference)

    def at_most_as_simulated(self, name: str, value: float, limit: float, *, unit: str, quantity: str = "") -> None:
        """The same for a figure, whose limit only the simulated device must keep."""
        if self.simulated_device:
            self.at_most(name, value, limit, unit=unit, quantity=quantity)
        else:
            self.record(name, value, unit=unit, quantity=quantity)
            self.as_simulated(name, f"{figure(value)} {unit}", f"at most {figure(limit)}", agrees=value <= limit)

    def breaches(self) -> list[str]:
        return [describe_breach(each) for each in self.measurements if not each.within_limit]

    def summary(self) -> list[str]:
        """The lines of a failure's message. What a known defect leaves over comes early, as few lines may be shown."""
        beginning = [describe_divergence(self.divergence)] if self.divergence else []
        breaches = self.breaches()
        return [*beginning, *breaches[:1], *self._unexplained, *breaches[1:]]

    def readings(self) -> list[Reading]:
        """The worst value of each measurement."""
        return [
            Reading(self._quantities.get(each.name, each.name), each.value, each.place or Place())
            for each in self.measurements
        ]

    def over_limit(self) -> list[Reading]:
        """Every value that is over its limit, and not only the worst of each measurement."""
        found = []
        for index, (measurement, worst) in enumerate(zip(self.measurements, self.readings(), strict=True)):
            if not measurement.within_limit:
                places = self._places_over_limit.get(index, [])
                found += [Reading(worst.quantity, _finite(value), place) for place, value in places] or [worst]
        return found


class LimitsExceeded(AssertionError):
    def __init__(self, breaches: list[str]) -> None:
        super().__init__("\n".join(breaches))


class Mismatch(AssertionError):
    """A failed expectation that keeps what was found, so that a known defect can predict it."""

    def __init__(self, message: str, **found: object) -> None:
        super().__init__(message)
        self.found = found


def expect(condition: object, message: str, **found: object) -> None:
    """As `assert`. Give `found` as TOML would: strings, numbers, booleans and lists of them."""
    __tracebackhide__ = True
    if not condition:
        raise Mismatch(message, **found)


def worst_of(values: Mapping[Place, float]) -> Place:
    return max(values, key=lambda place: _severity(values[place]))


def describe_place(place: Place) -> str:
    parts = (("token ", place.token), ("sequence ", place.sequence), ("", place.tensor))
    within = " of ".join(f"{word}{part}" for word, part in parts if part is not None)
    return " on ".join(filter(None, [within, "" if place.rank is None else f"rank {place.rank}"]))


def describe_divergence(found: Divergence) -> str:
    where = describe_place(found.place)
    return f"first wrong: {found.layer} ({found.phase}, step {found.step}){f', at {where}' if where else ''}"


def _times_the_limit(value: float | None, limit: float) -> float:
    if value == 0:
        return 0.0
    return math.inf if value is None or limit == 0 else value / limit


def _severity(value: float) -> float:
    return value if math.isfinite(value) else math.inf


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


class Evidence:
    def __init__(self, run_folder: Path, key: str, simulated_device: bool = True) -> None:
        self.measure = Measure(simulated_device)
        self.key = key
        self.logs: list[Log] = []
        self.steps: list[Step] = []
        self.attachments: list[AttachedFile] = []
        self.device_uses: list[DeviceUse] = []
        self.launches: list[Launched] = []
        self.races: list[Race] = []  # each fails the check when it ends, as a breach does
        self.devices: list[DeviceResult] = []
        self.shared_launches: list[str] = []  # the keys of those that served this check, whoever started them
        self._run_folder = run_folder
        self._prefix = hashlib.sha256(key.encode()).hexdigest()[:12]

    def add(self, other: "Evidence") -> None:
        """Of launches that were made for this check before it began."""
        self.logs += other.logs
        self.device_uses += other.device_uses
        self.launches += other.launches
        self.races += other.races
        self.devices += other.devices

    def attach(self, name: str, text: str) -> None:
        if text.strip():
            path = f"logs/{self._prefix}-{len(self.logs)}.log"
            write_whole(self._run_folder / path, text)
            self.logs.append(Log(name, path))

    def attach_file(self, name: str, content: bytes, media_type: str, step: int | None) -> None:
        """Text is told from the rest because `pack` can remove secrets only from text."""
        is_text = media_type.startswith("text/") or content.decode(errors="ignore").encode() == content
        path = f"logs/{self._prefix}-attached-{len(self.attachments)}.{'log' if is_text else 'bin'}"
        write_whole(self._run_folder / path, content)
        default = "text/plain" if is_text else "application/octet-stream"
        self.attachments.append(AttachedFile(name, path, media_type or default, step))
