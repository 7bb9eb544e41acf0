"""A Ray cluster for one job: on loopback, closed to other users, and with forked workers where ranks may fork."""

import argparse
import functools
import inspect
import json
import marshal
import os
import runpy
import secrets
import signal
import socket
import sys
import threading
import traceback
from typing import Any, NoReturn

import numpy as np
import ray._private.node
import ray._private.services
import ray._private.utils
import ray.dashboard.utils
import torch
from ray._private.accelerators.npu import NPUAcceleratorManager

from ascend_hil.job import worker_stub

_LONGEST_REQUEST = 1 << 18
_RANK_VARIABLES = "RANK LOCAL_RANK WORLD_SIZE LOCAL_WORLD_SIZE MASTER_ADDR MASTER_PORT DIST_INIT_METHOD"


def isolate_environment() -> None:
    """Keeps a later cluster on loopback and closed to other users, and hides this launch's own ranks from it."""
    for name in ("RAY_ADDRESS", *_RANK_VARIABLES.split()):
        os.environ.pop(name, None)
    os.environ.update(
        RAY_AUTH_MODE="token",
        RAY_AUTH_TOKEN=secrets.token_hex(32),
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # on any system, this makes Ray use loopback and look up no route
        RAY_enable_worker_prestart="0",
        RAY_worker_niceness="0",  # at Ray's own 15, a job starves beside any other check
        RAY_worker_register_timeout_seconds="600",
    )


def prepare_clusters(devices: int, forks: bool, setup_hook: str) -> None:
    """Makes each later `ray.init` start one. Call it once, from a process that has started no thread and no device."""
    isolate_environment()
    short = f"/proc/{os.getpid()}/cwd"  # the path of a socket holds at most 107 bytes
    # Even without its dashboard, Ray starts a process that asks cloud metadata addresses where it runs.
    node_class: Any = ray._private.node.Node
    node_class.start_api_server = lambda node, **_: setattr(node, "_webui_url", "")
    # Ray would label the node with its chip's name, which verl never reads. No launch could then be reused.
    manager: Any = NPUAcceleratorManager
    manager.get_current_node_accelerator_type = lambda: None
    if forks:
        dashboard: Any = ray.dashboard.utils
        dashboard.get_all_modules = lambda kind: []  # the node's agent would import them all, and needs none
        _fork_the_workers(f"{short}/forks")
    node_class.start_monitor = lambda node: None  # the autoscaler, which a local cluster has no use for
    # As where Ray is installed without its dashboard: the node's agent then serves no metrics.
    utils: Any = ray._private.utils
    utils.get_dashboard_dependency_error = ImportError
    init = ray.init
    own = {
        "address": "local",
        "include_dashboard": False,
        "object_store_memory": 200 << 20,
        "_temp_dir": f"{short}/ray",
    }

    def init_privately(runtime_env: Any = None, **options: Any) -> Any:
        environment = {**(runtime_env or {}), "worker_process_setup_hook": setup_hook}
        counts = {"resources": {"NPU": devices}, "num_cpus": 64}  # only to reserve from
        return init(runtime_env=environment, **options | own | counts)

    ray.init = init_privately  # type: ignore[assignment]


def _fork_the_workers(address: str) -> None:
    """A job has about ten workers, and each would otherwise import verl."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(address)
        listener.listen()
        if os.fork() == 0:
            _serve(listener)
    os.environ[worker_stub.VARIABLE] = address
    start = ray._private.services.start_raylet

    @functools.wraps(start)
    def start_with_the_stub(*args: Any, **options: Any) -> Any:
        call = inspect.signature(start).bind(*args, **options)
        call.arguments["setup_worker_path"] = worker_stub.__file__
        return start(*call.args, **call.kwargs)

    ray._private.services.start_raylet = start_with_the_stub
    # Ray's two agents and its log monitor would each import Ray.
    services: Any = ray._private.services
    stub, start_process = [sys.executable, worker_stub.__file__], services.start_ray_process
    services._build_python_executable_command_memory_profileable = lambda *_: stub

    def start_as_a_fork(command: list[str], *args: Any, **options: Any) -> Any:
        is_python = command[:2] == [sys.executable, "-u"]
        return start_process([*stub, *command[2:]] if is_python else command, *args, **options)

    services.start_ray_process = start_as_a_fork


def _serve(listener: socket.socket) -> NoReturn:
    """The launch's supervisor ends it."""
    try:
        while True:
            with listener.accept()[0] as stub:
                if os.fork() == 0:
                    listener.close()
                    _become_worker(stub)
                    os._exit(0)
    except BaseException:
        traceback.print_exc()
    os._exit(1)


def _become_worker(stub: socket.socket) -> None:
    request, streams, *_ = socket.recv_fds(stub, _LONGEST_REQUEST, 3)
    arguments, environment, folder = marshal.loads(request)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    os.setpgid(0, 0)  # Ray may signal a worker's whole group
    os.chdir(folder)
    threading.Thread(target=_end_with, args=(stub,), daemon=True).start()
    parser = argparse.ArgumentParser(allow_abbrev=False, add_help=False)  # the work of Ray's setup_worker.py
    parser.add_argument("--serialized-runtime-env-context", default="{}", dest="context")
    parser.add_argument("--language")
    known, sys.argv = parser.parse_known_args(arguments)
    os.environ.update(environment | (json.loads(known.context).get("env_vars") or {}))
    np.random.seed()
    torch.default_generator.seed()
    runpy.run_path(sys.argv[0], run_name="__main__")


def _end_with(stub: socket.socket) -> None:
    stub.recv(1)
    os.kill(os.getpid(), signal.SIGKILL)
