"""What an area claims to cover, how much of that its checks run, and the mutants that can be made there."""

import hashlib
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tools.faults.needs import why_not_covered
from tools.faults.plant import installed_file
from tools.mutation.mutants import Mutant, mutants_of, own_lines, statements
from tools.mutation.reach import Reach, trace

AREAS = ("identity", "ipc", "fsdp", "megatron", "transfer")


@dataclass(eq=False)
class Area:
    name: str
    reach: Reach
    reasons: dict[str, str]  # why a mutant survives, by its name
    statements: int = 0
    statements_run: int = 0
    lines_of: dict[Mutant, range] = field(default_factory=dict)

    def sample(self, count: int, seed: int) -> list[Mutant]:
        """By hash and not by shuffle, so that reaching more lines keeps the rest of the sample."""
        return sorted(self.lines_of, key=lambda each: hashlib.sha256(f"{seed} {each.name}".encode()).digest())[:count]

    def checks_for(self, mutant: Mutant) -> list[str]:
        return self.reach.checks_for(mutant.file, self.lines_of[mutant])


def plan_of(name: str) -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name(f"{name}.toml").read_text())


def survey(name: str) -> Area:
    """Runs the area's checks once, with no fault planted."""
    plan = plan_of(name)
    files = _installed(plan["files"])
    area = Area(name, trace(list(files), plan["markers"]), plan["survivors"])
    for file, scopes in files.items():
        everything = statements(installed_file(file).read_text(), scopes)
        reached = [statement for statement in everything if area.reach.runs(file, own_lines(statement))]
        print(f"{file}: {len(reached)} of {len(everything)} statements run", flush=True)
        area.statements += len(everything)
        area.statements_run += len(reached)
        area.lines_of |= {mutant: own_lines(each) for each in reached for mutant in mutants_of(file, each)}
    return area


def _installed(files: dict[str, list[str]]) -> dict[str, list[str]]:
    absent = {file: reason for file in files if (reason := why_not_covered(file))}
    for file, reason in absent.items():
        print(f"{file}: not covered, as {reason}", flush=True)
    return {file: scopes for file, scopes in files.items() if file not in absent}
