"""The types of the run record. Their fields are the keys of `run.json`."""

import re
from dataclasses import dataclass, field
from enum import StrEnum

from ascend_hil.errors import Excuse
from ascend_hil.node.model import Node
from ascend_hil.record.question import JobReading, Question, Review

FORMAT = "ascend-hil-run"
FORMAT_VERSION = 3
AREAS = (
    "identity",
    "ipc",
    "runtime",
    "stack",
    "algorithm",
    "fsdp",
    "megatron",
    "transfer",
    "rollout",
    "job",
    "models",
    "cluster",
)
RECIPE = "recipe"  # the area of `ascend-hil recipe`, which no policy can require
REVIEW = "review"  # the area of the checks that `ascend-hil review` makes itself
LEVELS = ("quick", "standard", "full")
EXPLAINED_BY = "explained by"  # the observation that held `Check.explained_by` in format version 1


def name_of(check_id: str) -> str:
    """The same for a check in every generation."""
    return re.sub(r"\[a\d+\]$|(?<=\[)a\d+-", "", check_id, count=1)


class Outcome(StrEnum):
    PASSED = "passed"
    KNOWN_DEFECT = "known_defect"  # failed just as an open upstream defect predicts
    FAILED = "failed"
    ERROR = "error"  # the environment or the harness kept the check from judging its subject
    CRASHED = "crashed"
    TIMED_OUT = "timed_out"
    INTERRUPTED = "interrupted"  # started and never ended
    NOT_RUN = "not_run"  # selected and never started, or its device was lost
    SKIPPED = "skipped"  # this node or run lacks what the check needs: devices, hardware, a cluster
    NOT_COVERED = "not_covered"  # an optional subject is absent, or a stand-in takes its place
    NOT_APPLICABLE = "not_applicable"  # this release of the subject never had the feature


FAILURES = frozenset({Outcome.FAILED, Outcome.ERROR, Outcome.CRASHED, Outcome.TIMED_OUT})
JUDGED = FAILURES | {Outcome.PASSED, Outcome.KNOWN_DEFECT}
NOT_JUDGED = (Outcome.NOT_COVERED, Outcome.NOT_APPLICABLE, Outcome.SKIPPED)


class Fault(StrEnum):
    """Whose problem an outcome is."""

    SUBJECT = "subject"
    ENVIRONMENT = "environment"
    HARNESS = "harness"


@dataclass(frozen=True)
class Needs:
    devices: int = 1
    hardware: bool = False
    cluster: bool = False
    optional: tuple[str, ...] = ()  # subjects that a run may lack: slime, mooncake
    mocked: bool = False  # brings its own mocked node, so it never counts as run on hardware
    every_device: bool = False  # tries all of the run's devices, before any other check uses one


@dataclass(frozen=True)
class Place:
    """Where a measurement is at its worst."""

    tensor: str | None = None
    sequence: int | None = None
    token: int | None = None
    rank: int | None = None


@dataclass(frozen=True)
class Raise:
    """The exception that ended a check, without its wording."""

    kind: str  # the name of its class
    origin: str  # the innermost frame in a subject, or else in a check, as "verl/utils/device.py:get_npu_versions"
    # What it found wrong, such as each bad weight with its kind of mismatch. One cause may give different findings.
    findings: tuple[str, ...] = field(default=(), compare=False)


@dataclass(frozen=True)
class Measurement:
    """A number, with the most that it may be. Without a limit it is only recorded."""

    name: str
    value: float | None  # None stands for NaN or infinity, which JSON lacks and no limit admits
    limit: float | None = None
    unit: str = ""
    where: str = ""  # the worst tensor or token
    series: tuple[float | None, ...] = ()  # the error of each token or tensor, for plots
    place: Place | None = None  # `where`, as data
    explained: bool = False  # a known error accounts for all of it, so its size depends only on the data of this run

    @property
    def within_limit(self) -> bool:
        return self.limit is None or (self.value is not None and self.value <= self.limit)


class Phase(StrEnum):
    """Of a training step."""

    FORWARD = "forward"
    BACKWARD = "backward"
    UPDATE = "update"


@dataclass(frozen=True)
class Divergence:
    """Where training first leaves the reference. It explains a failure, and decides no outcome."""

    layer: str  # as "layer 2 linear attention"
    phase: Phase
    step: int  # counted from 1
    place: Place = field(default_factory=Place)  # the layer's worst token or tensor


@dataclass(frozen=True)
class Log:
    name: str
    path: str  # relative to the run folder


@dataclass(frozen=True)
class Step:
    """An `allure.step` of a check."""

    title: str
    started: float  # seconds since the epoch
    parent: int | None = None  # the index of the step that it is in
    duration: float = 0.0
    error: str | None = "it did not end"  # None where it ended well


@dataclass(frozen=True)
class AttachedFile:
    """An `allure.attach` of a check."""

    name: str
    path: str  # relative to the run folder
    media_type: str
    step: int | None = None  # the index of the step that it is in

    @property
    def is_text(self) -> bool:
        return self.path.endswith(".log")


@dataclass(frozen=True)
class DeviceUse:
    hostname: str
    logical_ids: tuple[int, ...]
    started: float  # seconds since the epoch
    ended: float


@dataclass(frozen=True)
class DeviceResult:
    """How one device of the run did when all were tried."""

    logical_id: int
    passed: tuple[str, ...] = ()  # of "copy", "compute" and "collective"
    problem: str = ""  # what is wrong with it
    not_tried: str = ""  # why the run left it alone


@dataclass(frozen=True)
class Difference:
    """A node's answer that is not the simulated device's, and not a wrong result."""

    name: str
    simulated: str
    found: str


@dataclass(frozen=True)
class Launched:
    """A launch that served a check."""

    start_method: str  # "fork", "spawn", or "fork, then import" where the ranks' imports need the runtime
    devices: int  # 0 for a reference on the host
    seconds: float  # without the wait for its devices
    shared: str | None = None  # the same in all checks that one launch served
    reused_from: str | None = None  # the check of another simulated generation that made it, where it did not run again


@dataclass
class Check:
    """One attempt at one check. `--repeat` gives several with one id."""

    id: str
    title: str
    promise: str
    generation: str
    area: str
    level: str
    needs: Needs = field(default_factory=Needs)
    attempt: int = 1
    outcome: Outcome = Outcome.NOT_RUN
    hardware: bool = False  # false for a mocked case, on a lab node too
    message: str = ""  # the failure, or the reason for a skip with its remedy
    traceback: str = ""
    fault: Fault | None = None
    defect: str | None = None  # the known defect that this failure shows, open or fixed
    no_longer_reproduces: tuple[str, ...] = ()  # defects that predicted a failure, where the check passed
    measurements: tuple[Measurement, ...] = ()
    observations: dict[str, str] = field(default_factory=dict)  # facts recorded and not judged
    logs: tuple[Log, ...] = ()
    device_uses: tuple[DeviceUse, ...] = ()
    started: float | None = None  # seconds since the epoch
    duration: float = 0.0
    reproduce: str = ""
    excuse: Excuse | None = None  # for a check that is skipped, not covered or not applicable
    raised: Raise | None = None  # for a failure that is more than measurements over their limits
    explained_by: str | None = None  # the id of the failed runtime check that explains this failure
    divergence: Divergence | None = None  # for a training check with a measurement over its limit
    launches: tuple[Launched, ...] = ()
    devices: tuple[DeviceResult, ...] = ()  # for the check that tries every device
    differences: tuple[Difference, ...] = ()
    steps: tuple[Step, ...] = ()
    attachments: tuple[AttachedFile, ...] = ()
    resembles: tuple[str, ...] = ()  # in place of `defect`: those that predict this failure, but for other versions

    @property
    def breaches(self) -> list[Measurement]:
        return [measurement for measurement in self.measurements if not measurement.within_limit]


@dataclass(frozen=True)
class Subject:
    """A package under test, as `import` finds it."""

    name: str
    version: str | None
    location: str
    commit: str | None = None
    dirty: bool | None = None  # None where that cannot be established
    stand_in_for: str | None = None  # the pinned commit whose place this release takes
    digest: str | None = None  # of its source files, where it has no commit or is dirty


@dataclass(frozen=True)
class Stack:
    name: str
    enforced: bool  # true with --stack; otherwise this is only the closest one
    differences: tuple[str, ...] = ()


class Exposure(StrEnum):
    """Who meets a defect. The worst comes first."""

    DEFAULT = "default"  # default settings, or upstream's own scripts
    OPTION = "option"
    LATENT = "latent"  # nobody: it changes no result today


@dataclass(frozen=True)
class JobConditions:
    """One way in which a job meets a defect."""

    when: tuple[str, ...]  # all must hold
    generations: tuple[str, ...]
    only_with: str = ""  # what else it takes, which no config shows


@dataclass(frozen=True)
class Defect:
    """A known upstream defect, as it stood when the run was made."""

    id: str
    title: str
    severity: str  # "silent" for a wrong result, or "crash"
    open: bool
    workaround: str
    fixed_in: str | None = None
    link: str | None = None
    seen_in: str = "upstream"  # or "stand-in", where only our stand-in has shown it
    exposure: Exposure | None = None  # None in a record from before defects were ranked
    harm: str = ""  # as measured
    packages: tuple[str, ...] = ()  # it needs all of these
    triggers: tuple[JobConditions, ...] = ()  # any is enough. Without one, nothing says which jobs meet it

    @property
    def silent(self) -> bool:
        return self.severity == "silent"

    @property
    def latent(self) -> bool:
        return self.exposure is Exposure.LATENT

    @property
    def changes_results(self) -> bool:
        return self.silent and not self.latent

    @property
    def rank(self) -> tuple[int, bool, bool, str]:
        """The most harmful sorts first. Among equals, that is one which a config alone brings."""
        kind = list(Exposure).index(self.exposure or Exposure.OPTION)
        return kind, not self.silent, all(trigger.only_with for trigger in self.triggers), self.id


@dataclass
class Run:
    id: str
    suite_version: str
    suite_commit: str | None
    started: float  # seconds since the epoch
    arguments: tuple[str, ...]
    level: str
    format: str = FORMAT
    format_version: int = FORMAT_VERSION  # as read; a run is always written in the current version
    ended: float | None = None
    complete: bool = False  # false until the run has ended normally
    errors: tuple[str, ...] = ()  # what belongs to no check: a collection error, a refusal, an interruption
    suite_dirty: bool | None = None  # whether the suite had uncommitted changes; None where it is no checkout
    suite_digest: str | None = None  # of its code, which shows an edit between two runs
    python: str | None = None  # as "3.11"
    model: str | None = None  # the checkpoint given with --model
    start_method: str | None = None  # of ranks on devices: "fork" or "spawn"
    fork_failure: str | None = None  # why forking did not work on this node
    nodes: tuple[Node, ...] = ()
    subjects: tuple[Subject, ...] = ()
    stack: Stack | None = None
    defects: tuple[Defect, ...] = ()  # those that the checks name
    question: Question | None = None  # what the run was made to answer, unless that is left to the gate
    job: JobReading | None = None  # in a run of `ascend-hil recipe`
    plan: tuple[str, ...] | None = None  # the id of each attempt that was selected; None before format version 3
    checks: list[Check] = field(default_factory=list)
    review_of: str | None = None  # the base commit, in a run of `ascend-hil review`; no gate accepts such a run
    review: Review | None = None  # what that review concluded
