"""`ascend-hil record`: this node, or a pasted `npu-smi info`, as a profile that `--node=FILE` replays."""

import argparse
import os
import shlex
import stat
from collections.abc import Iterator
from pathlib import Path

from ascend_hil.doctor.devices import paste_findings
from ascend_hil.doctor.diagnosis import conflict_findings
from ascend_hil.doctor.facts import gather
from ascend_hil.doctor.model import Facts
from ascend_hil.doctor.recording import Recording, record
from ascend_hil.errors import HilError
from ascend_hil.files import write_whole

_SUPPLIED = {
    "soc_name": "what torch.npu.get_device_name(0) returns, such as Ascend910_9392",
    "driver_version": "such as 25.3.rc1",
    "cann_version": "such as 9.0.0",
    "architecture": "aarch64 or x86_64",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    reads = "read a pasted `npu-smi info` instead; - is standard input"
    parser.add_argument("--paste", "--from-smi", dest="from_smi", metavar="FILE", help=reads)
    parser.add_argument("-o", "--output", metavar="FILE", type=Path, required=True, help="the profile to write")
    parser.add_argument("--force", action="store_true", help="replace the profile if it exists")
    values = parser.add_argument_group("values that a paste may not give")
    for key, meaning in _SUPPLIED.items():
        values.add_argument(_flag(key), metavar=key.rpartition("_")[2].upper(), help=meaning)


def run(args: argparse.Namespace) -> int:
    _refuse_to_overwrite(args.output, force=args.force)
    facts = gather(args.from_smi)
    given = {key: getattr(args, key) for key in _SUPPLIED if getattr(args, key) is not None}
    recording = record(facts, given)
    write_whole(args.output, recording.text)
    profile = recording.profile
    print(f"Wrote {args.output}: {len(profile.chips)} x {profile.soc_name}, driver {profile.driver_version}.")
    for line in _caveats(facts, recording):
        print(line)
    if facts.architecture is None and "architecture" not in given:
        print("Not given: architecture. The replaying machine's is used; set it with --architecture.")
    print(f"Replay it with: pytest --node={shlex.quote(str(args.output.absolute()))}")
    return 0


def _refuse_to_overwrite(path: Path, *, force: bool) -> None:
    if not os.path.lexists(path):
        return
    if not stat.S_ISREG(path.lstat().st_mode):
        raise HilError(f"{path} is not a plain file", "Give the name of a file, such as node.toml.")
    if not force:
        raise HilError(f"{path} already exists", "Choose another name, or pass --force to replace it.")


def _caveats(facts: Facts, recording: Recording) -> Iterator[str]:
    yield from (f"Note: {error.cause}." for error in facts.failures.values())
    yield from (f"Note: {finding.problem}." for finding in (*paste_findings(facts), *conflict_findings(facts)))
    for key, value in recording.assumed.items():
        how = f"with {_flag(key)}" if key in _SUPPLIED else "in the file"
        yield f"Not given: {key}. Assumed {value}; set it {how}."


def _flag(key: str) -> str:
    return f"--{key.replace('_', '-')}"
