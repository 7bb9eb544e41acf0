"""What depends on the node. Like a fork server, this process never initialises the device: its children do."""

import json
import multiprocessing
import os
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch.multiprocessing import reductions

GIB = 1 << 30
A2 = json.loads(Path(os.environ.pop("ASCEND_HIL_SIM_NODE")).read_text())
A5 = {"generation": "a5", "soc_name": "Ascend950DT_9582", "driver_version": "25.1.rc2"}


@pytest.fixture
def on_node(tmp_path):
    """The answer, or the error as text, of a forked child that gets its node only then."""

    def run(question, mask=None, **changes):
        (tmp_path / "node.json").write_text(json.dumps(A2 | changes))
        environment = {"ASCEND_HIL_SIM_NODE": str(tmp_path / "node.json")}
        return in_fork(question, environment | ({} if mask is None else {"ASCEND_RT_VISIBLE_DEVICES": mask}))

    return run


def in_fork(question, environment):
    def child():
        os.environ.update(environment)
        try:
            theirs.send(question())
        except Exception as error:
            theirs.send(f"{type(error).__name__}: {error}")

    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    theirs.close()
    process.join()
    return ours.recv()


def test_a_server_sees_a_device_and_fixes_nothing(on_node):
    assert torch.npu.is_available()
    assert on_node(lambda: (torch.npu.get_device_name(), torch.npu.device_count()), "2,5", **A5) == (A5["soc_name"], 2)
    assert not torch.npu.is_initialized()


@pytest.mark.parametrize("text", [None, "", "[]", "{}"])
def test_a_missing_or_broken_node_names_the_remedy(tmp_path, text):
    (tmp_path / "node.json").write_text(text or "")
    environment = {} if text is None else {"ASCEND_HIL_SIM_NODE": str(tmp_path / "node.json")}
    assert "ascend-hil sim PROFILE" in in_fork(lambda: torch.ones(1, device="npu"), environment)


def test_no_visible_device_means_no_tensor(on_node):
    assert "ascending order" in on_node(lambda: torch.ones(1, device="npu"), "1,0")


def test_backward_on_the_host_does_not_initialise_the_device_or_break_it(on_node):
    def both():
        torch.ones(1, requires_grad=True).sum().backward()
        initialised, x = torch.npu.is_initialized(), torch.ones(1, device="npu:1", requires_grad=True)
        (2 * x).sum().backward()
        return initialised, x.grad.item()

    assert on_node(both) == (False, 2.0)


@pytest.mark.parametrize(("defer", "before_synchronize"), [("1", 0.0), ("0", 1.0)])
def test_a_peer_sees_a_deferred_copy_only_after_synchronize(on_node, monkeypatch, defer, before_synchronize):
    def peek():
        bucket = torch.zeros(1, device="npu")
        descriptor = reductions.reduce_tensor(bucket)[1][7].split(b":")[1].decode()
        peer = torch.from_file(f"/proc/self/fd/{descriptor}", shared=True, size=1)
        bucket.copy_(torch.ones(1, device="npu"), non_blocking=True)
        before = peer.item()
        torch.npu.synchronize()
        return before, peer.item()

    monkeypatch.setenv("ASCEND_HIL_SIM_DEFER_COPIES", defer)
    assert on_node(peek) == (before_synchronize, 1.0)


def test_memory_is_that_of_the_masked_device_less_what_others_hold(on_node):
    memory = {"memory_total_mb": [65536, 4096], "memory_used_mb": [0, 4095]}
    assert on_node(torch.npu.mem_get_info, "1", **memory) == (1 << 20, 4 * GIB)
    assert on_node(lambda: torch.empty(1 << 18, device="npu").numel(), "1", **memory) == 1 << 18
    for too_much in (lambda: torch.empty((1 << 18) + 1, device="npu"), lambda: torch.ones(3 << 16, device="npu") + 1):
        assert on_node(too_much, "1", **memory).startswith("OutOfMemoryError: NPU out of memory. Tried to allocate")


@pytest.mark.parametrize(
    ("dtype", "having", "lacking"),
    [(torch.float8_e4m3fn, A5, {}), (torch.bfloat16, {}, {"generation": "other", "soc_name": "Ascend310P3"})],
)
def test_a_dtype_depends_on_the_chip(on_node, dtype, having, lacking):
    def cast():
        return torch.ones(1, device="npu").to(dtype).float().item()

    assert on_node(cast, **having) == 1.0
    assert "has not been supported" in on_node(cast, **lacking)


@pytest.mark.parametrize(
    ("changes", "answer"),
    [
        ({"driver_version": "25.3.rc1", "cann_version": "8.3.RC1"}, "shared"),
        ({"driver_version": "25.2.3"}, "aclrtIpcMemImportByKey: Feature is not supported"),
        ({"cann_version": "8.2.RC2"}, "Failed to find function aclrtIpcMemGetExportKey"),
        (A5, "shared"),
    ],
)
def test_ipc_follows_the_floors_except_on_a5(on_node, changes, answer):
    def share():
        rebuild, fields = reductions.reduce_tensor(torch.ones(1, device="npu"))
        return rebuild(*fields) and "shared"

    assert answer in on_node(share, **changes)


@pytest.mark.parametrize(
    ("dtype", "reduction", "on_a2", "on_a5"),
    [
        (torch.float32, "PRODUCT", True, True),
        (torch.int64, "PRODUCT", True, True),
        (torch.bfloat16, "PRODUCT", False, False),
        (torch.int64, "AVG", False, True),
        (torch.float8_e4m3fn, None, False, True),
    ],
)
def test_hccl_depends_on_the_chip(on_node, dtype, reduction, on_a2, on_a5):
    def collective():
        dist.init_process_group("hccl", store=dist.HashStore(), rank=0, world_size=1)
        tensor = torch.ones(1).to(dtype).to("npu")
        dist.all_reduce(tensor, getattr(dist.ReduceOp, reduction)) if reduction else dist.broadcast(tensor, 0)
        return "done"

    for changes, accepted in (({}, on_a2), (A5, on_a5)):
        assert on_node(collective, **changes).startswith("done" if accepted else "RuntimeError: HCCL")


def test_waiting_for_a_collective_does_not_undo_later_work(on_node):
    def scatter_then_change():
        dist.init_process_group("hccl", store=dist.HashStore(), rank=0, world_size=1)
        share = torch.zeros(1, device="npu")
        work = dist.reduce_scatter_tensor(share, torch.ones(1, device="npu"), async_op=True)
        work.wait()
        share.add_(1)
        work.wait()
        return share.item()

    assert on_node(scatter_then_change) == 2.0


def test_transfer_to_npu_redirects_cuda_and_leaves_paths_alone(on_node, tmp_path):
    def cuda_spellings():
        from torch_npu.contrib import transfer_to_npu  # noqa: F401

        initialised = torch.npu.is_initialized()
        torch.cuda.set_device("cuda:1")
        torch.save(torch.ones(1).cuda(), tmp_path / "cuda.pt")
        tensors = [torch.ones(1, device="cuda"), torch.ones(1).to("cuda:0"), torch.load(str(tmp_path / "cuda.pt"))]
        return initialised, torch.cuda.is_available(), [str(tensor.device) for tensor in tensors]

    assert on_node(cuda_spellings) == (False, True, ["npu:1", "npu:0", "npu:1"])
