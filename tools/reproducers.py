"""`python -m tools.reproducers [ID ...]`: run the scripts that show known defects without ascend-hil.

It fails if one for a defect that this stack has does not show it, or crashes. Each script runs in forks of a process
that has made its slow imports, on a simulated node if it needs a device.
"""

import argparse
import ast
import contextlib
import functools
import os
import re
import shlex
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from enum import StrEnum
from itertools import groupby
from pathlib import Path

from ascend_hil.defects import KnownDefect, load_defects
from ascend_hil.defects.loading import reproducer_of
from ascend_hil.errors import HilError
from ascend_hil.node.profile import load_profile
from ascend_hil.paths import cache_dir, root
from ascend_hil.ranks import RankFailure
from ascend_hil.ranks.network import confine_to_loopback, free_port
from ascend_hil.ranks.server import Child, Server
from ascend_hil.record.model import Subject
from ascend_hil.rollout.policies import MANY_HEADS_ON_TWO_RANKS, MOE, PolicyVersion
from ascend_hil.simulation import (
    describe_simulated_subjects,
    prepare_device,
    runnable_mindspeed,
    runnable_vllm,
    simulated_environment,
)
from ascend_hil.subjects.packages import locate
from ascend_hil.subjects.provenance import describe_subjects
from tools.run_script import Ending, run_script

_SECONDS = 600
_MODELS = {"QWEN3_5_MODEL": MANY_HEADS_ON_TWO_RANKS, "QWEN3_5_MOE_MODEL": MOE, "MOE_MODEL": MOE}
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


class ReproducerOutcome(StrEnum):
    SHOWS = "shows the defect"
    SILENT = "does not show it"
    CRASHES = "crashes"
    CANNOT_RUN = "cannot run here"


@dataclass(frozen=True)
class ReproducerResult:
    defect: str
    outcome: ReproducerOutcome
    detail: str  # its last lines, or why it cannot run

    def __str__(self) -> str:
        return f"{self.defect}: {self.outcome}: {self.detail}"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.reproducers", description=__doc__)
    parser.add_argument("ids", nargs="*", metavar="ID", help="defects (default: all that have a reproducer)")
    ids, suites = parser.parse_args().ids, root() / "suites"
    defects = [defect for defect in load_defects(suites) if reproducer_of(defect, suites)]
    if unknown := sorted(set(ids) - {defect.id for defect in defects}):
        parser.error(f"no defect with a reproducer has the id {unknown[0]}")
    counts: Counter[ReproducerOutcome] = Counter()
    for result in reproduce([each for each in defects if not ids or each.id in ids], os.environ, suites):
        print(result, flush=True)
        counts[result.outcome] += 1
    print("; ".join(f"{outcome}: {counts[outcome]}" for outcome in ReproducerOutcome) + ". Any device was simulated.")
    return 1 if counts[ReproducerOutcome.SILENT] or counts[ReproducerOutcome.CRASHES] else 0


def reproduce(
    defects: Sequence[KnownDefect], environment: Mapping[str, str], suites: Path
) -> Iterator[ReproducerResult]:
    """Runs those that have a reproducer. This process moves into a private network, as they may open ports."""
    is_confined = confine_to_loopback()
    runnable = []
    for defect in defects:
        if script := reproducer_of(defect, suites):
            launch = launch_of(script)
            if reason := _why_not(defect, launch, is_confined):
                yield ReproducerResult(defect.id, ReproducerOutcome.CANNOT_RUN, reason)
            else:
                runnable.append((defect, launch))
    for (node, preload), group in groupby(sorted(runnable, key=_imports), _imports):
        with _server(environment, node, preload) as server:
            for defect, launch in group:
                yield _result(defect, launch, server)


def launch_of(script: Path) -> ScriptLaunch:
    """A reproducer's docstring tells the reader how to start it, and this reads the same words."""
    source = script.read_text()
    docstring = ast.get_docstring(ast.parse(source)) or ""
    prose = " ".join(docstring.split())
    command = next((shlex.split(line) for line in docstring.splitlines() if script.name in line), [script.name])
    at = command.index(script.name)
    ranks = re.search(r"--nproc-per-node[= ](\d+)", prose)
    npus = re.search(r"\b(?:one NPU|two NPUs)\b(?: of type (A\d))?", prose)
    # A script that chooses a device, or replaces a module, must make its imports itself.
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


def _imports(each: tuple[KnownDefect, ScriptLaunch]) -> tuple[str, tuple[str, ...]]:
    return each[1].node, each[1].preload


def _why_not(defect: KnownDefect, launch: ScriptLaunch, is_confined: bool) -> str | None:
    if launch.needs_mindspeed and not runnable_mindspeed([]):
        return "it needs the real MindSpeed"
    if defect.present_where_installed(_subjects(bool(launch.node))) is False:
        ranges = (" with ".join(name + versions for name, versions in each.items()) for each in defect.affects)
        return f"this stack does not have {' or '.join(ranges)}"
    if _MODELS.keys() & set(launch.arguments) and not runnable_vllm([]):
        return "it needs a vLLM that runs on the simulated device"
    if (launch.ranks or launch.node) and not is_confined:
        return "it opens ports, and the kernel allows no private network"
    return None


@functools.cache
def _subjects(simulated: bool) -> Sequence[Subject]:
    return describe_simulated_subjects([]) if simulated else describe_subjects([])


@contextlib.contextmanager
def _server(base: Mapping[str, str], node: str, preload: Sequence[str]) -> Iterator[Server]:
    with tempfile.TemporaryDirectory(prefix="ascend-hil-reproducers-") as scratch:
        path = os.pathsep.join(filter(None, [base.get("PYTHONPATH"), str(root())]))
        environment = {**base, "PYTHONPATH": path, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
        if node:
            prepare_device()
            environment |= simulated_environment(load_profile(node), Path(scratch, "node"), environment)
            environment["VLLM_CACHE_ROOT"] = str(cache_dir("vllm"))
        with contextlib.closing(Server(environment, Path(scratch), preload)) as server:
            yield server


def _result(defect: KnownDefect, launch: ScriptLaunch, server: Server) -> ReproducerResult:
    log = server.folder / f"{defect.id}.log"
    command = [str(launch.script), *(_argument(word, server.folder) for word in launch.arguments)]

    def run(child: Child, variables: dict[str, str]) -> Ending:
        with contextlib.closing(child):  # so that the other ranks do not wait for it
            ending: Ending = child.call(run_script, command, launch.variables | variables, log, seconds=_SECONDS)
            return ending

    ranks = _variables_of_ranks(launch.ranks)
    try:
        with ThreadPoolExecutor(len(ranks)) as pool:
            endings = set(pool.map(run, [server.fork() for _ in ranks], ranks))
    except (RankFailure, HilError) as error:
        return ReproducerResult(defect.id, ReproducerOutcome.CRASHES, str(error))
    output = log.read_text(errors="replace").strip()
    outcome = _outcome(defect, endings, output)
    lines = output.splitlines()
    return ReproducerResult(
        defect.id, outcome, "\n".join(["", *lines[-15:]] if outcome is ReproducerOutcome.CRASHES else lines[-1:])
    )


def _outcome(defect: KnownDefect, endings: set[Ending], output: str) -> ReproducerOutcome:
    if Ending.RAISED in endings:  # this shows the defect only if its entry predicts the exception
        is_predicted = any(each.text and re.search(each.text, output, re.MULTILINE) for each in defect.exceptions)
        return ReproducerOutcome.SHOWS if is_predicted else ReproducerOutcome.CRASHES
    return ReproducerOutcome.SHOWS if Ending.FAILED in endings else ReproducerOutcome.SILENT


def _variables_of_ranks(count: int) -> list[dict[str, str]]:
    """Those that torchrun sets."""
    group = {"WORLD_SIZE": str(count), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    return [group | {"RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(count)] or [{}]


def _argument(word: str, scratch: Path) -> str:
    if word in _MODELS:
        return str(PolicyVersion(_MODELS[word]).write_base(scratch / word))
    if word == "SLIME_CHECKOUT" and (slime := locate("slime", [])):
        return str(slime.parent)
    return word


if __name__ == "__main__":
    raise SystemExit(main())
