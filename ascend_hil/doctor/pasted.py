"""The facts in a paste: its `npu-smi info`, its versions and its environment variables. Any one of them is enough."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from ascend_hil.doctor.mentions import generation_in, mention, mentions_in, without_markup
from ascend_hil.doctor.model import COMPONENTS, NOT_PYTHON, Facts, Mention, Verl, exact_version
from ascend_hil.doctor.variables import TOOLKIT_VARIABLE, harmless, variables_in
from ascend_hil.node import cann
from ascend_hil.node.mask import MASK_VARIABLE
from ascend_hil.node.smi_text import DcmiFailure, NoTable, parse_info, paste_lines, soc_name_of
from ascend_hil.record.model import Subject
from ascend_hil.subjects.lookup import Subjects, not_installed
from ascend_hil.subjects.packages import MODULES, published_name
from ascend_hil.subjects.requirements import UnmetRequirement, unmet_by
from ascend_hil.subjects.versions import in_range

_BANNER = re.compile(r"\bnpu-smi (?:\S{1,40} )?[Vv]ersion ?: ?([0-9]{2}\.[0-9][\w.]{0,30})")
_ARCHITECTURE = re.compile(r"\b(?:arch=|Architecture ?: ?)(aarch64|x86_64)")
_REMEDY = "Give the output of `npu-smi info`, `pip list` or collect_env, or lines such as `CANN: 9.0.0`."
_MAX_ANSWERS = 8  # kept for one component
_NEEDED = ("verl", "transformers", "megatron-core", "megatron-bridge", "vllm", "vllm-ascend", "mooncake", "slime")
_SAID_ABSENT = re.compile(
    r"No module named '(?P<module>[\w.]{1,60})'"
    r"|Package\(s\) not found: (?P<packages>[\w, .-]{1,500})"  # pip show
    r"|(?<![\w-])(?P<package>[\w-]{1,40}) ?: ?not (?:found|installed)\b"  # verl's diagnose.py
)
_LIST_HEADER = re.compile(r"[> ]*Package Version\b")
_LIST_ROW = re.compile(r"[> ]*(?:(?P<name>\w[\w.-]{0,100}) \d|-{3})")


def facts_of_paste(text: str, source: str = "the text") -> Facts:
    facts, no_table = Facts(live=False), None
    try:
        facts.smi = parse_info(text, source)
        facts.soc_name = soc_name_of(facts.devices[0].name)
    except DcmiFailure as failure:
        facts.failures["npu-smi"] = failure
    except NoTable as error:
        no_table = error
    lines = without_markup(paste_lines(text))
    text = "\n".join(lines)
    variables = variables_in(lines)
    _add_variables(facts, variables)
    homes = (variables.get(name, ()) for name in (cann.HOME_VARIABLE, TOOLKIT_VARIABLE))
    from_files, stale = _cann_mentions(text, next((each[0] for each in homes if len(each) == 1 and each[0]), None))
    mentions = [*mentions_in(lines), *from_files]
    absent = _absent_in(lines)
    if no_table and not (mentions or variables or absent):
        raise no_table if no_table.begun else NoTable(f"{no_table.cause} and no version of an Ascend stack", _REMEDY)
    _add_versions(facts, [*_banners(facts, text), *mentions], stale)
    architectures = set(_ARCHITECTURE.findall(text))
    facts.architecture = architectures.pop() if len(architectures) == 1 else None
    facts.named_generation = generation_in(lines)
    facts.unmet = _unmet_in_paste(facts.versions, absent - facts.conflicts.keys())
    return facts


def _banners(facts: Facts, text: str) -> Iterator[Mention]:
    """Of several tables only the first is read, so only its banner is."""
    versions = [facts.smi.driver_version] if facts.smi else _BANNER.findall(text)
    return (Mention("driver", version) for version in versions if version)


def _add_variables(facts: Facts, variables: dict[str, tuple[str, ...]]) -> None:
    if facts.smi and not facts.smi.whole:
        variables.pop(MASK_VARIABLE, None)  # it may name the devices that were cut off
    for name, values in variables.items():
        kept = tuple(harmless(name, value) for value in values[:_MAX_ANSWERS])
        if len(kept) == 1:
            facts.environment = {**facts.environment, name: kept[0]}
        else:
            facts.conflicts[name] = kept


def _add_versions(facts: Facts, mentions: Iterable[Mention], stale: Sequence[Mention]) -> None:
    """A hint counts only where nothing is stated. What is `stale` never counts, but is shown if it differs."""
    said = list(dict.fromkeys(mentions))
    versions, conflicts = {}, {}
    for name in COMPONENTS:
        stated = [each for each in said if each.name == name and not each.hint]
        hints = [each for each in said if each.name == name and each.hint]
        found = _distinct(stated or hints)
        if len(found) == 1:
            versions[name] = found[0].version
        elif found:
            conflicts[name] = tuple(each.version for each in found)
        others = _distinct([*(each for each in stale if each.name == name), *(hints if stated else ())])
        facts.set_aside += tuple(other for other in others if not any(_agree(other, each) for each in found))
    facts.conflicts = conflicts | facts.conflicts
    facts.driver_version, facts.cann_version = versions.pop("driver", None), versions.pop("cann", None)
    facts.torch_version, facts.torch_npu_version = versions.pop("torch", None), versions.pop("torch-npu", None)
    facts.verl = _verl_of(versions.pop("verl", None))
    facts.packages = {name: Subject(name, version, "") for name, version in versions.items()}


def _verl_of(version: str | None) -> Verl:
    known = version if exact_version(version) else None
    return Verl(version, not in_range(known, "<0.9.1"), not in_range(known, "<0.8.0"))


def _cann_mentions(text: str, home: str | None) -> tuple[list[Mention], list[Mention]]:
    """What counts, and what is stale: collect_env quotes the default prefix's file, whichever CANN is loaded."""
    in_home = cann.version_in_path(home) if home else None
    counted, stale = list(mention("cann", in_home or "")), []
    for file in cann.quoted_files(text):
        if home and file.path and not cann.may_be_one_installation(home, file.path):
            stale.append(Mention("cann", file.version, f"a version file outside {cann.HOME_VARIABLE}"))
        else:
            counted.append(Mention("cann", file.version))
    # Of spellings that agree the first is kept, and a folder's name is the least exact.
    return counted[::-1], stale


def _distinct(mentions: Iterable[Mention]) -> list[Mention]:
    """Of those that agree, the fullest."""
    kept: list[Mention] = []
    for each in mentions:
        same = next((n for n, other in enumerate(kept) if _agree(each, other)), None)
        if same is None and len(kept) < _MAX_ANSWERS:
            kept.append(each)
        elif same is not None and len(list(_parts(each.version))) > len(list(_parts(kept[same].version))):
            kept[same] = each
    return kept


def _agree(one: Mention, other: Mention) -> bool:
    """`2.7`, `2.7.1` and `2.7.1+cpu` agree, as do a driver and its build. `2.7.1.post1` is another release."""
    short, long = sorted((list(_parts(each.version)) for each in (one, other)), key=len)
    if long[: len(short)] != short:
        return False
    return short == long or len(short) == 2 or one.name in NOT_PYTHON or long[len(short)] == "+"


def _parts(version: str) -> Iterator[str]:
    return (part[0] for part in re.finditer(r"[0-9]+|[a-z]+|\+", version.lower()))


def _absent_in(lines: Sequence[str]) -> set[str]:
    """By published name. `lines` are `without_markup`."""
    absent = _missing_from_pip_list(lines)
    for said in _SAID_ABSENT.finditer("\n".join(lines)):
        if module := said["module"]:
            absent.update(name for name in _NEEDED if f"{MODULES[name]}.".startswith(f"{module}."))
        else:
            absent.update(_normalised(said["packages"] or said["package"]).replace(",", " ").split())
    return absent.intersection(_NEEDED)


def _missing_from_pip_list(lines: Sequence[str]) -> set[str]:
    """A filtered list has no header or no pip. One that is shortened tells only up to its first gap."""
    header = next((number for number, line in enumerate(lines) if _LIST_HEADER.match(line)), len(lines))
    listed = []
    for line in lines[header + 1 :]:
        if not (row := _LIST_ROW.match(line)):
            break
        listed.append(_normalised(row["name"] or ""))
    if "pip" not in listed:
        return set()
    # Mooncake has several distributions, all named mooncake-transfer-engine*.
    present = {"mooncake" if name.startswith("mooncake") else name for name in listed}
    return {name for name in _NEEDED if name not in present and name < listed[-1]}


def _normalised(name: str) -> str:
    return name.lower().replace("_", "-")


def _unmet_in_paste(versions: Mapping[str, str], absent: Collection[str]) -> tuple[UnmetRequirement, ...]:
    """What the paste says nothing of is taken to be there, in a release that will do."""
    present = [Subject(name, versions.get(name), "") for name in _NEEDED if name in versions or name not in absent]
    return unmet_by(_PastedSubjects(present, ()))


class _PastedSubjects(Subjects):
    def require(self, module: str, install: str) -> Path:
        """This machine's files say nothing of the paste's."""
        if self.get(published_name(module)) is None:
            raise not_installed(module, install)
        return Path(*module.split("."))
