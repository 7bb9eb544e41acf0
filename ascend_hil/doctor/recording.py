"""Writing down a node as a profile, in which each assumed value is marked."""

import statistics
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ascend_hil.doctor.model import Facts
from ascend_hil.errors import HilError
from ascend_hil.node.generations import GENERATIONS, generation_of, smi_name_of, traits_of
from ascend_hil.node.model import Device, Process
from ascend_hil.node.profile import Profile, built_in_profiles, load_profile, profile_from
from ascend_hil.node.smi_text import HEALTH_STATES, DcmiFailure
from ascend_hil.node.versions import release_of
from ascend_hil.text import toml_list, toml_value


@dataclass(frozen=True)
class Recording:
    text: str
    profile: Profile
    assumed: dict[str, Any]  # by the profile's key


def record(facts: Facts, given: Mapping[str, str]) -> Recording:
    """`given` holds the user's own values for soc_name, driver_version, cann_version and architecture."""
    failure = facts.failures.get("no-ascend") or facts.failures.get("npu-smi")
    if failure and not isinstance(failure, DcmiFailure):
        raise failure
    known = _seen(facts) | dict(given)
    _require_the_same_generation(facts, known.get("soc_name"))
    like = _closest_profile(facts, known.get("soc_name"))
    usual = {
        "soc_name": _likely_soc_name(facts, like),
        "driver_version": like.driver_version,
        "cann_version": like.cann_version,
        "cards": list(like.cards),
        "memory_total_mb": like.chips[0].memory_total_mb,
    }
    table = usual | known | ({"smi_failure": failure.code} if isinstance(failure, DcmiFailure) else {})
    assumed = {key: value for key, value in usual.items() if key not in known}
    table |= _differences(facts.devices, table)
    profile = profile_from(table, name="recorded", where="the recorded profile")
    text = _as_toml(table, assumed, facts)
    return Recording(text, profile, assumed)


def _seen(facts: Facts) -> dict[str, Any]:
    totals = [device.memory_total_mb for device in facts.devices if device.memory_total_mb]
    seen = {
        "soc_name": facts.soc_name,
        "driver_version": facts.driver_version if release_of(facts.driver_version or "") else None,
        "cann_version": facts.cann_version,
        "architecture": facts.architecture,
        "cards": sorted({device.card for device in facts.devices}),
        "memory_total_mb": statistics.mode(totals) if totals else None,
    }
    return {key: value for key, value in seen.items() if value}


def _require_the_same_generation(facts: Facts, soc_name: str | None) -> None:
    if soc_name and facts.generation in GENERATIONS and generation_of(soc_name) != facts.generation:
        example = load_profile(facts.generation).soc_name
        remedy = f"Give what torch.npu.get_device_name(0) returns there, such as {example}."
        raise HilError(f"the node is an {facts.generation.upper()}, but {soc_name} is not", remedy)


def _closest_profile(facts: Facts, soc_name: str | None) -> Profile:
    if not (soc_name or facts.devices):
        cause = "npu-smi failed before it named the chip" if facts.failures else "the text lists no device"
        raise HilError(cause, "Name the chip yourself, as in --soc-name Ascend910B3.")
    generation = generation_of(soc_name) if soc_name else facts.generation
    smi_name = facts.devices[0].name if facts.devices else None
    profiles = [profile for profile in map(load_profile, built_in_profiles()) if profile.generation == generation]
    return next((profile for profile in profiles if profile.devices[0].name == smi_name), profiles[0])


def _likely_soc_name(facts: Facts, like: Profile) -> str:
    if facts.generation in GENERATIONS or not facts.devices:
        return like.soc_name
    return "Ascend" + facts.devices[0].name.removeprefix("Ascend").replace(" ", "")


def _differences(devices: tuple[Device, ...], table: Mapping[str, Any]) -> dict[str, Any]:
    """The keys that are needed only where the node departs from what `table` already implies."""
    if not devices:
        return {}
    usual_count = traits_of(generation_of(table["soc_name"])).chips_per_card
    count = max(usual_count, 1 + max(device.chip for device in devices))
    present = {(device.card, device.chip): device for device in devices}
    extra: dict[str, Any] = {"chips_per_card": count} if count != usual_count else {}
    if devices[0].name != smi_name_of(table["soc_name"]):
        extra["smi_name"] = devices[0].name
    extra["device"] = [
        {"card": card, "chip": chip}
        | (_state(present[card, chip], count, table) if (card, chip) in present else {"mounted": False})
        for card in table["cards"]
        for chip in range(count)
    ]
    return extra


def _state(device: Device, chips_per_card: int, table: Mapping[str, Any]) -> dict[str, Any]:
    health = next((state for state in HEALTH_STATES if state.lower() == device.health.lower()), "UNKNOWN")
    values_and_defaults = {
        "physical_id": (device.physical_id, device.card * chips_per_card + device.chip),
        "health": (health, "OK"),
        "memory_total_mb": (device.memory_total_mb, table["memory_total_mb"]),
        "memory_used_mb": (device.memory_used_mb, 0),
        "processes": ([_process(process) for process in device.processes], []),
    }
    return {key: value for key, (value, default) in values_and_defaults.items() if value not in (default, None)}


def _process(process: Process) -> dict[str, Any]:
    memory = {} if process.memory_mb is None else {"memory_mb": process.memory_mb}
    return {"pid": process.pid, "name": "".join(filter(str.isprintable, process.name))[:64], **memory}


def _as_toml(table: Mapping[str, Any], assumed: Mapping[str, Any], facts: Facts) -> str:
    source = "a pasted `npu-smi info`" if not facts.live else "a SIMULATED node" if facts.simulated else "a real node"
    lines = [f"# Recorded by `ascend-hil record` from {source}."]
    lines += _assignments({key: value for key, value in table.items() if key != "device"}, assumed)
    for device in table.get("device", []):
        lines += ["", "[[device]]", *_assignments(device, {})]
    return "\n".join(lines) + "\n"


def _assignments(table: Mapping[str, Any], assumed: Mapping[str, Any]) -> Iterator[str]:
    for key, value in table.items():
        if key == "processes":
            yield from toml_list(key, value, indent="    ")
        else:
            yield f"{key} = {toml_value(value)}{'  # assumed, not recorded' if key in assumed else ''}"
