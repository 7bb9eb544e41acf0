"""Makes a launch once for all the simulated generations that would have answered its questions alike.

A simulated node reaches a launch in two ways: through the device, which notes each question that it answers, and
through the node's files. A launch that reads those files stands for no other. If the check has a folder, the launch
must also find the same files there, and its reuse leaves the files that it left.
"""

import dataclasses
import functools
import hashlib
import json
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ascend_hil.lab.check_folder import CheckFolder, Files
from ascend_hil.lab.fork_servers import WatchedNode
from ascend_hil.lab.helpers import START_UP_SECONDS
from ascend_hil.lab.lab import Lab
from ascend_hil.node.probe import SIM_NODE_VARIABLE
from ascend_hil.ranks.program import Imports
from ascend_hil.ranks.wire import Launch, LaunchResult
from ascend_hil.record.model import name_of
from ascend_hil.simulation import QUESTIONS_VARIABLE, answers_of
from ascend_hil.subjects.digests import digest_of, file_hashes

Start = Callable[[Launch], LaunchResult]
Questions = tuple[str, ...]

# Where verl asks about the chip only to report a figure. Every step does, so these must not prevent reuse.
# Each entry lists the callers, innermost first.
_REPORTS = (
    # Total and free memory, for a line of the log.
    ("utils/profiler/performance.py:_get_current_mem_info", "utils/profiler/performance.py:log_gpu_memory_usage"),
    # The chip's name, for the metric "mfu", which divides by a measured time and which no check compares.
    (
        "utils/flops_counter.py:get_device_flops",
        "utils/flops_counter.py:estimate_flops",
        "workers/engine_workers.py:_postprocess_output",
    ),
)
# The digest of verl 0.9.1, whose source we read. In any other copy these questions count like all others.
_DIGEST = "fe192f5aee4d5bb1"


@dataclass(frozen=True)
class _Original:
    check_id: str
    generation: str
    questions: Questions
    result: LaunchResult
    files: Files  # in the check's folder afterwards


class Reuse:
    """For the launches of one check."""

    def __init__(self, lab: Lab, generation: str, check_id: str) -> None:
        self._lab, self._generation, self._check_id = lab, generation, check_id
        self._node = lab.site(generation).environment
        self._folder = CheckFolder.of(lab.helpers.servers, check_id)
        self._made: Counter[str] = Counter()

    def result(self, launch: Launch, placement: object, start: Start, shared: bool) -> LaunchResult:
        """Of the same launch on another generation, or else of `start`. `placement` is the rest of what it is given."""
        before = self._folder.files()
        if before is None or not self._serves_any_node(launch):
            return start(launch)
        digests = [
            (name, mode, content and hashlib.sha256(content).digest()) for name, (mode, content) in before.items()
        ]
        folder = self._folder.path.exists() and (self._folder.path, digests)
        with self._lab.shared_launches.entry(self._key(repr((launch, placement, folder)), shared)) as entry:
            originals: list[_Original] = entry.read() or []
            if original := next(filter(self._stands_for_ours, originals), None):
                self._folder.change(before, original.files)
                return dataclasses.replace(original.result, reused_from=original.check_id, seconds=0.0)
            result, questions = self._watched(launch, start) if launch.imports.device else (start(launch), ())
            after = self._folder.files()
            if questions is None or after is None:
                return result
            if _ended_by_itself(result) and self._serves_any_node(launch):
                entry.write([*originals, _Original(self._check_id, self._generation, questions, result, after)])
        return result

    def _serves_any_node(self, launch: Launch) -> bool:
        return not launch.imports.device or self._lab.helpers.serves_any_node(launch.imports, self._node)

    def _key(self, call: str, shared: bool) -> str:
        """A check that makes one launch twice does so on purpose, and so do two checks that do not share it."""
        self._made[call] += 1
        owner = None if shared else (name_of(self._check_id), self._made[call])
        return hashlib.sha256(repr(("reuse", owner, call)).encode()).hexdigest()

    def _stands_for_ours(self, original: _Original) -> bool:
        ours, theirs = (_answers(self._lab, it, original.questions) for it in (self._generation, original.generation))
        return original.generation != self._generation and ours == theirs

    def _watched(self, launch: Launch, start: Start) -> tuple[LaunchResult, Questions | None]:
        """None in place of the questions if they may not be all that the launch learnt."""
        with tempfile.TemporaryDirectory(prefix="", dir=self._lab.helpers.scratch) as folder:
            node, notes = WatchedNode(Path(folder)), Path(folder, "questions")
            notes.touch()
            ours = node.copy(self._node) | {QUESTIONS_VARIABLE: str(notes)}
            result = start(dataclasses.replace(launch, environment=ours | launch.environment))
            if ours.keys() & launch.environment.keys() or node.was_read or not node.shows_reads:
                return result, None
            asked = map(json.loads, notes.read_text().splitlines())
            return result, tuple(sorted({question for question, callers in asked if not only_reports(callers)}))


def only_reports(callers: Sequence[Sequence[str]]) -> bool:
    """`callers` has the file and function of each, innermost first."""
    places = tuple(f"{file.rpartition('/verl/')[2]}:{function}" for file, function in callers)
    is_a_report = any(places[: len(report)] == report for report in _REPORTS)
    return is_a_report and _is_the_known_release(callers[0][0].rpartition("/verl/")[0])


def _ended_by_itself(result: LaunchResult) -> bool:
    """A crash or a time-out may be chance."""
    return not (result.expired_after or result.unstoppable or any(rank.death for rank in result.ranks))


@functools.cache
def _answers(lab: Lab, generation: str, questions: Questions) -> object:
    """From the device's own code, which only a child process may import."""
    description = lab.site(generation).environment[SIM_NODE_VARIABLE]
    seconds = START_UP_SECONDS * lab.settings.deadline_scale
    return lab.helpers.ask(Imports(), answers_of, description, questions, seconds=seconds)


@functools.cache
def _is_the_known_release(path_entry: str) -> bool:
    return digest_of(file_hashes(Path(path_entry, "verl"), {})).startswith(_DIGEST)
