"""Whether ranks are forked on a node that was found. Nothing is assumed: each run tries it first."""

from ascend_hil.errors import HilError
from ascend_hil.evidence import Evidence
from ascend_hil.lab.fork_servers import NeedsRuntime
from ascend_hil.lab.lab import Lab
from ascend_hil.lab.launcher import Ranks
from ascend_hil.lab.screening import first_problem, try_device
from ascend_hil.ranks.failures import RankFailure
from ascend_hil.text import one_line


def prove_forking(lab: Lab, on_devices: bool) -> str | None:
    """Why this node's ranks cannot be forked, if they cannot. The run then spawns them.

    A run that needs no device leases none for this.
    """
    if not lab.helpers.forks_ranks:
        return None
    try:
        lab.helpers.wait_for_verl()
        failure = _problem_of_forked_ranks(lab) if on_devices else None
    except (HilError, RankFailure, NeedsRuntime) as error:
        failure = one_line(error.cause if isinstance(error, HilError) else str(error))
    if failure:
        lab.helpers.stop_forking()
    return failure


def _problem_of_forked_ranks(lab: Lab) -> str | None:
    generation = lab.own_node.generation
    count = min(2, len(lab.pool(generation).devices))
    (lab.helpers.scratch / "logs").mkdir(exist_ok=True)
    ranks = Ranks(lab, generation, Evidence(lab.helpers.scratch, "fork proof"), count)
    problems = [first_problem(steps) for steps in ranks.run(try_device, count=count)]
    if lab.helpers.spawns(try_device.imports):
        return "the runtime of a forked rank does not follow its mask"
    return next(filter(None, problems), None)
