"""`python -m tools.two_nodes HEAD WORKER -- COMMAND`: a real Ray cluster of two simulated nodes, for one command.

Everything runs in a private network that has only loopback. The command runs on the head node, finds the cluster at
127.0.0.2:6379, and has the worker's process group in RAY_WORKER_GROUP.
"""

import argparse
import os
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path

from ascend_hil.errors import HilError
from ascend_hil.node.profile import load_profile
from ascend_hil.ranks import processes
from ascend_hil.ranks.network import confine_to_loopback
from ascend_hil.simulation import prepare_device, simulated_environment

# Not 127.0.0.1, which Ray replaces with the address of the route to the outside.
_HOSTS = {"head": "127.0.0.2", "worker": "127.0.0.3"}
ADDRESS = f"{_HOSTS['head']}:6379"
# Even without its dashboard, Ray starts a process that asks cloud metadata addresses where it runs.
_RAY = """
import ray._private.node, ray.scripts.scripts
ray._private.node.Node.start_api_server = lambda node, **_: setattr(node, "_webui_url", "")
ray.scripts.scripts.main()
"""
_LOCAL = {"RAY_USAGE_STATS_ENABLED": "0", "OMP_NUM_THREADS": "1"}
# Ray starts no head without a token. This cluster has its own, so the user's ~/.ray is neither needed nor written.
_TOKEN = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}


def start_node(name: str, profile_name: str, scratch: Path, *arguments: str) -> tuple[int, dict[str, str]]:
    """Its process group, and its environment."""
    profile, folder = load_profile(profile_name), scratch / name
    folder.mkdir()
    environment = os.environ | _LOCAL | _TOKEN | {"TMPDIR": str(scratch)}
    environment |= simulated_environment(profile, folder, os.environ)
    command = [
        sys.executable,
        "-c",
        _RAY,
        "start",
        f"--node-name={name}",
        f"--node-ip-address={_HOSTS[name]}",
        "--num-cpus=0",
    ]
    command += [f'--resources={{"NPU": {len(profile.devices)}}}', f"--object-store-memory={100 << 20}", *arguments]
    with (folder / "start.log").open("w") as log:
        starter = subprocess.Popen(command, env=environment, stdout=log, stderr=log, start_new_session=True)
    if starter.wait():
        raise HilError(f"Ray did not start on the {name}", f"It said:\n{(folder / 'start.log').read_text()[-2000:]}")
    return starter.pid, environment


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.two_nodes", description=__doc__)
    parser.add_argument("head", help="a node profile")
    parser.add_argument("worker", help="a node profile")
    parser.add_argument("command", nargs="+")
    args = parser.parse_args()
    if not confine_to_loopback():
        raise HilError("the kernel allows no private network", "Allow user namespaces: Ray listens on every interface.")
    prepare_device()
    processes.adopt_orphans()
    with tempfile.TemporaryDirectory(prefix="ray-") as scratch:
        try:
            _, head = start_node("head", args.head, Path(scratch), "--head", "--include-dashboard=false")
            ports = ["--min-worker-port=20000", "--max-worker-port=29999", "--dashboard-agent-listen-port=0"]
            group, _ = start_node("worker", args.worker, Path(scratch), f"--address={ADDRESS}", *ports)
            return subprocess.call(args.command, env=head | {"RAY_WORKER_GROUP": str(group)})
        finally:
            processes.stop_descendants(grace=5)


if __name__ == "__main__":
    try:
        raise SystemExit(main())
    except HilError as error:
        raise SystemExit(str(error)) from None
