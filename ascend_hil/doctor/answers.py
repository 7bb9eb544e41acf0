"""One version for each component, out of all that a paste says. Where the paste disagrees with itself, none."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from ascend_hil.doctor.components import COMPONENTS, NOT_PYTHON
from ascend_hil.doctor.mentions import Mention, mention
from ascend_hil.node import cann

MOST_ANSWERS = 8  # kept for one component


@dataclass
class Answers:
    versions: dict[str, str] = field(default_factory=dict)
    conflicts: dict[str, tuple[str, ...]] = field(default_factory=dict)
    set_aside: list[Mention] = field(default_factory=list)


def settle(mentions: Iterable[Mention], stale: Iterable[Mention] = ()) -> Answers:
    """A hint counts only where nothing is stated. What is `stale` never counts, but is shown if it differs."""
    answers, said, unused = Answers(), list(dict.fromkeys(mentions)), list(stale)
    for name in COMPONENTS:
        stated = [each for each in said if each.name == name and not each.hint]
        hints = [each for each in said if each.name == name and each.hint]
        found = _distinct(stated or hints)
        if len(found) == 1:
            answers.versions[name] = found[0].version
        elif found:
            answers.conflicts[name] = tuple(each.version for each in found)
        others = _distinct([*(each for each in unused if each.name == name), *(hints if stated else ())])
        answers.set_aside += [other for other in others if not any(_agree(other, each) for each in found)]
    return answers


def cann_mentions(text: str, home: str | None) -> tuple[list[Mention], list[Mention]]:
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
        if same is None and len(kept) < MOST_ANSWERS:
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
