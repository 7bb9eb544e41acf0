"""Findings about a paste that gives more than one answer."""

from collections.abc import Iterator

from ascend_hil.doctor.components import COMPONENTS, label_of
from ascend_hil.doctor.model import Facts, NodeProblem
from ascend_hil.text import one_line

_HOW_TO_ASK = {"driver": "npu-smi info", "cann": "cat $ASCEND_HOME_PATH/*-linux/ascend_toolkit_install.info"}


def doubt_findings(facts: Facts) -> Iterator[NodeProblem]:
    for name, answers in facts.conflicts.items():
        label = label_of(name) if name in COMPONENTS else name
        problem = f"the text gives {label} as {' and as '.join(one_line(each, 60) or 'empty' for each in answers)}"
        yield NodeProblem("warning", "conflict", problem, f"Which one does the job use? Ask for `{_command(name)}`.")
    for other in facts.set_aside:
        problem = f"{label_of(other.name)} {other.version} was not taken: it comes from {other.hint}"
        yield NodeProblem(
            "note", "conflict", problem, f"Is that the one that the job uses? `{_command(other.name)}` tells."
        )


def _command(name: str) -> str:
    return _HOW_TO_ASK.get(name) or (f"pip show {name}" if name in COMPONENTS else f"echo ${name}")
