"""Findings about the software: whether torch, torch_npu and CANN belong together, and HCCL's ports."""

from collections.abc import Iterator

from packaging.version import Version

from ascend_hil.doctor.components import exact
from ascend_hil.doctor.model import Facts, NodeProblem
from ascend_hil.node.cann import HOME_VARIABLE, SET_ENV_REMEDY
from ascend_hil.node.model import is_busy
from ascend_hil.node.versions import is_built_for, is_paired, paired_cann, pairings, release_of

_PORT_VARIABLES = ("HCCL_HOST_SOCKET_PORT_RANGE", "HCCL_NPU_SOCKET_PORT_RANGE")
_DEFAULT_BASE_PORT = 60000
_HOST_PORTS = 32


def cann_findings(facts: Facts) -> Iterator[NodeProblem]:
    if facts.live and facts.cann_version and not facts.environment.get(HOME_VARIABLE):
        yield NodeProblem("warning", "cann", f"CANN is installed, but {HOME_VARIABLE} is not set", SET_ENV_REMEDY)


def pairing_findings(facts: Facts) -> Iterator[NodeProblem]:
    torch, torch_npu = exact(facts.torch_version), exact(facts.torch_npu_version)
    if facts.simulated or torch_npu is None:
        return
    if torch and not is_built_for(torch_npu.public, torch.public):
        problem = f"torch_npu {torch_npu} is built for torch {torch_npu.base_version}, but torch is {torch}"
        yield NodeProblem("error", "pairing", problem, f"Install the CPU build of torch {torch_npu.base_version}.")
    elif facts.cann_version:
        yield from _cann_pairing(torch_npu, facts.cann_version)


def _cann_pairing(torch_npu: Version, cann: str) -> Iterator[NodeProblem]:
    row = paired_cann(torch_npu.public)
    if is_paired(torch_npu.public, cann):
        return
    advised = _torch_npu_for(torch_npu.base_version, cann)
    if advised and torch_npu < advised:
        # https://github.com/vllm-project/vllm-ascend/issues/14166
        problem = f"torch_npu is {torch_npu}, but the vendor pairs CANN {cann} with {advised}"
        yield NodeProblem(
            "warning", "pairing", problem, f"Use an image with {advised}: an older one can lack operators."
        )
    elif row:
        problem = f"CANN is {cann}, but the vendor pairs torch_npu {torch_npu} with {row[1]}"
        yield NodeProblem("warning", "pairing", problem, f"If operators fail to load, use an image with CANN {row[1]}.")
    else:
        problem = f"the vendor's table has no row for torch_npu {torch_npu}, so its pairing with CANN is unknown"
        yield NodeProblem("note", "pairing", problem, "See COMPATIBILITY.en.md in https://github.com/Ascend/pytorch.")


def _torch_npu_for(torch: str, cann: str) -> Version | None:
    rows = pairings().items()
    return next((Version(n) for n, row in rows if row[0] == torch and release_of(row[1]) == release_of(cann)), None)


def port_findings(facts: Facts) -> Iterator[NodeProblem]:
    """Two jobs on HCCL's default ports collide: https://github.com/vllm-project/vllm-ascend/issues/405"""
    host_range, device_range = (facts.environment.get(name) for name in _PORT_VARIABLES)
    base = facts.environment.get("HCCL_IF_BASE_PORT", "")
    first = int(base) if base.isdecimal() and len(base) < 6 else _DEFAULT_BASE_PORT
    taken = sorted(facts.listening_ports.intersection(range(first, first + _HOST_PORTS)))
    if taken and not host_range:
        problem = f"port {taken[0]}, which HCCL will want on this host, is taken"
    elif facts.live and any(map(is_busy, facts.visible)) and not (host_range and device_range):
        problem = "another job is running here, and a second one on HCCL's fixed ports may fail to bind them"
    else:
        return
    settings = " ".join(f"{name}=auto" for name in _PORT_VARIABLES)
    yield NodeProblem("warning", "hccl-ports", problem, f"For your own jobs, `export {settings}`.")
