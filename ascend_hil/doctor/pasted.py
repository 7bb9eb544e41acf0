"""The facts in a paste: its `npu-smi info`, its versions and its environment variables. Any one of them is enough."""

import itertools
import re
from collections.abc import Iterator

from ascend_hil.defects.versions import in_range
from ascend_hil.doctor.answers import MOST_ANSWERS, Answers, cann_mentions, settle
from ascend_hil.doctor.areas import absent_in, unmet_in_paste
from ascend_hil.doctor.components import exact
from ascend_hil.doctor.mentions import Mention, generation_in, mentions_in, plain
from ascend_hil.doctor.model import Facts, Verl
from ascend_hil.doctor.variables import TOOLKIT_VARIABLE, harmless, variables_in
from ascend_hil.node import cann
from ascend_hil.node.mask import MASK_VARIABLE
from ascend_hil.node.smi_text import DcmiFailure, NoTable, parse_info, paste_lines, soc_name_of
from ascend_hil.record.model import Subject

_BANNER = re.compile(r"\bnpu-smi (?:\S{1,40} )?[Vv]ersion ?: ?([0-9]{2}\.[0-9][\w.]{0,30})")
_ARCHITECTURE = re.compile(r"\b(?:arch=|Architecture ?: ?)(aarch64|x86_64)")
_REMEDY = "Give the output of `npu-smi info`, `pip list` or collect_env, or lines such as `CANN: 9.0.0`."


def facts_of_paste(text: str, source: str = "the text") -> Facts:
    facts, no_table = Facts(live=False), None
    try:
        facts.smi = parse_info(text, source)
        facts.soc_name = soc_name_of(facts.devices[0].name)
    except DcmiFailure as failure:
        facts.failures["npu-smi"] = failure
    except NoTable as error:
        no_table = error
    lines = plain(paste_lines(text))
    text = "\n".join(lines)
    variables = variables_in(lines)
    _add_variables(facts, variables)
    homes = (variables.get(name, ()) for name in (cann.HOME_VARIABLE, TOOLKIT_VARIABLE))
    from_files, stale = cann_mentions(text, next((each[0] for each in homes if len(each) == 1 and each[0]), None))
    mentions = [*mentions_in(lines), *from_files]
    absent = absent_in(lines)
    if no_table and not (mentions or variables or absent):
        raise no_table if no_table.begun else NoTable(f"{no_table.cause} and no version of an Ascend stack", _REMEDY)
    _add_versions(facts, settle(itertools.chain(_banners(facts, text), mentions), stale))
    architectures = set(_ARCHITECTURE.findall(text))
    facts.architecture = architectures.pop() if len(architectures) == 1 else None
    facts.named_generation = generation_in(lines)
    facts.unmet = unmet_in_paste(facts.versions, absent - facts.conflicts.keys())
    return facts


def _banners(facts: Facts, text: str) -> Iterator[Mention]:
    """Of several tables only the first is read, so only its banner is."""
    versions = [facts.smi.driver_version] if facts.smi else _BANNER.findall(text)
    return (Mention("driver", version) for version in versions if version)


def _add_variables(facts: Facts, variables: dict[str, tuple[str, ...]]) -> None:
    if facts.smi and not facts.smi.whole:
        variables.pop(MASK_VARIABLE, None)  # it may name the devices that were cut off
    for name, values in variables.items():
        kept = tuple(harmless(name, value) for value in values[:MOST_ANSWERS])
        if len(kept) == 1:
            facts.environment = {**facts.environment, name: kept[0]}
        else:
            facts.conflicts[name] = kept


def _add_versions(facts: Facts, answers: Answers) -> None:
    versions = dict(answers.versions)
    facts.driver_version, facts.cann_version = versions.pop("driver", None), versions.pop("cann", None)
    facts.torch_version, facts.torch_npu_version = versions.pop("torch", None), versions.pop("torch-npu", None)
    facts.verl = _verl_of(versions.pop("verl", None))
    facts.packages = {name: Subject(name, version, "") for name, version in versions.items()}
    facts.conflicts = answers.conflicts | facts.conflicts
    facts.set_aside = tuple(answers.set_aside)


def _verl_of(version: str | None) -> Verl:
    known = version if exact(version) else None
    return Verl(version, not in_range(known, "<0.9.1"), not in_range(known, "<0.8.0"))
