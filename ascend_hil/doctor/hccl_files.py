"""The host's files that HCCL reads on A5. verl's documented `docker run` mounts none of them.

Sources: hicann/hccl, docs/zh/user_guide/api_comm_impl.md; the A5 commands in vllm-ascend's installation guide.
"""

from collections.abc import Iterator
from pathlib import Path

from ascend_hil.doctor.model import Facts, NodeProblem

ROOT_INFO = "/etc/hccl_rootinfo.json"
_ROOT_INFO_IN_THE_GUIDE = "/etc/hccl_rootInfo.json"
_FILES_ALSO_MOUNTED = ("/lib/route.conf", "/etc/hixlep", "/dev/ummu", "/dev/uburma")


def absent_hccl_files(root: Path = Path("/")) -> tuple[str, ...]:
    # Docker makes an empty folder where it is told to mount a file that the host lacks.
    has_root_info = any((root / name[1:]).is_file() for name in (ROOT_INFO, _ROOT_INFO_IN_THE_GUIDE))
    others = tuple(name for name in _FILES_ALSO_MOUNTED if not (root / name[1:]).exists())
    return others if has_root_info else (ROOT_INFO, *others)


def hccl_file_findings(facts: Facts) -> Iterator[NodeProblem]:
    if not facts.traits.needs_hccl_files or not facts.absent_hccl_files:
        return
    yield NodeProblem(
        "warning" if ROOT_INFO in facts.absent_hccl_files else "note",
        "hccl-files",
        f"HCCL on {facts.generation.upper()} may fail on two or more devices without these files: "
        f"{', '.join(facts.absent_hccl_files)}",
        "Mount those that the host has, with -v or --device. "
        f'`pytest -m "{facts.generation} and runtime" --level quick` shows whether HCCL works.',
    )
