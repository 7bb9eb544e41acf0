"""Whether ranks are forked on a node that was found. Nothing is assumed: each run tries it first."""

from ascend_hil.errors import HilError
from ascend_hil.evidence import Evidence
from ascend_hil.lab.fork_servers import TouchesDevice
from ascend_hil.lab.lab import Lab
from ascend_hil.lab.launcher import Ranks
from ascend_hil.ranks.failures import RankFailure
from ascend_hil.ranks.program import RankModule
from ascend_hil.text import one_line

_proof = RankModule("ascend_hil.lab.fork_proof")


def prove_forking(lab: Lab, on_devices: bool) -> str | None:
    """Why this node's ranks cannot be forked, if they cannot. The run then spawns them.

    A run that needs no device leases none for this.
    """
    failure = _failure_of(lab, on_devices)
    if failure:  # naming the chip enters the runtime, which may be what a fork does not survive
        lab.helpers.stop_naming_the_chip()
        failure = _failure_of(lab, on_devices)
    if failure:
        lab.helpers.stop_forking()
    return failure


def _failure_of(lab: Lab, on_devices: bool) -> str | None:
    generation = lab.own_node.generation
    counts = sorted({1, min(2, len(lab.pool(generation).devices))})  # one rank shows the mask, and two the collective
    (lab.helpers.scratch / "logs").mkdir(exist_ok=True)
    ranks = Ranks(lab, generation, Evidence(lab.helpers.scratch, "fork proof"), max(counts))
    try:
        lab.helpers.wait_for_verl()
        for count in counts if on_devices else ():
            ranks.run(_proof.compute, count=count)
    except (HilError, RankFailure, TouchesDevice) as error:
        return one_line(error.cause if isinstance(error, HilError) else str(error))
    return None
