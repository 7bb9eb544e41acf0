"""How a reproducer is started. Its docstring tells the reader, and this reads the same words."""

import ast
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

# Imported once for all scripts that need them, in this order.
_SLOW_IMPORTS = {"verl": "verl.trainer.ppo.ray_trainer", "megatron": "megatron.core"}


@dataclass(frozen=True)
class ScriptLaunch:
    script: Path
    ranks: int  # 0 without torchrun
    node: str  # the simulated one, or empty for a script that needs no device
    needs_mindspeed: bool
    variables: dict[str, str]
    arguments: Sequence[str]  # a word in capitals stands for a folder
    preload: tuple[str, ...]


def launch_of(script: Path) -> ScriptLaunch:
    source = script.read_text()
    docstring = ast.get_docstring(ast.parse(source)) or ""
    prose = " ".join(docstring.split())
    command = next((shlex.split(line) for line in docstring.splitlines() if script.name in line), [script.name])
    at = command.index(script.name)
    ranks = re.search(r"--nproc-per-node[= ](\d+)", prose)
    npus = re.search(r"\b(?:one NPU|two NPUs)\b(?: of type (A\d))?", prose)
    # These must be the first to import: they choose a device, or replace a module.
    imports_itself = npus or "sys.modules" in source
    imported = set() if imports_itself else set(re.findall(r"^(?:from|import) (\w+)", source, re.MULTILINE))
    return ScriptLaunch(
        script,
        ranks=int(ranks[1]) if ranks else 0,
        node=(npus[1] or "A5").lower() if npus else "",
        needs_mindspeed=bool(re.search(r"Needs (\S+ )*?MindSpeed", prose)),
        variables=dict(word.split("=", 1) for word in command[:at] if re.match(r"[A-Z_]+=", word)),
        arguments=command[at + 1 :],
        preload=tuple(module for package, module in _SLOW_IMPORTS.items() if package in imported),
    )
