"""Which node a run is about: this machine's, or simulated ones."""

from ascend_hil.errors import HilError
from ascend_hil.lab.settings import Settings
from ascend_hil.node.generations import GENERATIONS, OTHER
from ascend_hil.node.mask import MASK_VARIABLE
from ascend_hil.node.model import Node
from ascend_hil.node.probe import ascend_traces
from ascend_hil.node.profile import Profile, load_profile


def profiles_to_simulate(settings: Settings) -> tuple[Profile, ...]:
    """Empty where this machine's own node is meant. Any trace of Ascend means that, however broken it is."""
    option = settings.node
    if settings.ray:
        if option not in ("auto", "real"):
            raise HilError(f"--node {option} simulates a node, and --ray uses the cluster's", "Leave out one of them.")
        if settings.devices:
            raise HilError("--devices cannot bound what Ray hands out", f"Start Ray with those in {MASK_VARIABLE}.")
        return ()
    if option in ("auto", "real") and ascend_traces():
        return ()
    if option == "real":
        raise HilError(
            "--node real, but this machine has no torch_npu, npu-smi, /dev/davinci* or CANN",
            "Run on an Ascend node, or leave out --node to simulate one.",
        )
    if settings.spawn:
        raise HilError(
            "--spawn is for a node that is found, and this run simulates its own",
            "Rehearse it with: ascend-hil sim a5 -- pytest -m a5 --spawn",
        )
    if option not in ("auto", "sim"):
        profile = load_profile(option)
        refuse_other_chip(profile.generation, profile.soc_name)
        return (profile,)
    return tuple(load_profile(generation) for generation in GENERATIONS)


def require_real(node: Node, option: str) -> None:
    if option == "real" and node.simulated:
        raise HilError(
            f"--node real, but this node is simulated (profile {node.profile})",
            "Run outside `ascend-hil sim`, with no fake torch_npu or npu-smi on the path.",
        )


def refuse_other_chip(generation: str, soc_name: str) -> None:
    if generation == OTHER:
        raise HilError(
            f"this node's chip, {soc_name}, is none of A2, A3 and A5",
            "Run on one of those; `ascend-hil doctor` describes this one.",
        )
