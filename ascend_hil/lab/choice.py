"""Which node a run is about: this machine's, or simulated ones."""

from ascend_hil.errors import HilError
from ascend_hil.node.generations import GENERATIONS, OTHER
from ascend_hil.node.model import Node
from ascend_hil.node.probe import ascend_traces
from ascend_hil.node.profile import Profile, load_profile


def profiles_to_simulate(option: str) -> tuple[Profile, ...]:
    """Empty where this machine's own node is meant. Any trace of Ascend means that, however broken it is."""
    if option not in ("auto", "real", "sim"):
        return (load_profile(option),)
    if option != "sim" and ascend_traces():
        return ()
    if option == "real":
        raise HilError(
            "--node real, but this machine has no torch_npu, npu-smi, /dev/davinci* or CANN",
            "Run on an Ascend node, or leave out --node to simulate one.",
        )
    return tuple(load_profile(generation) for generation in GENERATIONS)


def accept(node: Node, option: str) -> Node:
    if option == "real" and node.simulated:
        raise HilError(
            f"--node real, but this node is simulated (profile {node.profile})",
            "Run outside `ascend-hil sim`, with no fake torch_npu or npu-smi on the path.",
        )
    refuse_other_chip(node.generation, node.soc_name)
    return node


def refuse_other_chip(generation: str, soc_name: str) -> None:
    if generation == OTHER:
        raise HilError(
            f"this node's chip, {soc_name}, is none of A2, A3 and A5",
            "Run on one of those; `ascend-hil doctor` describes this one.",
        )
