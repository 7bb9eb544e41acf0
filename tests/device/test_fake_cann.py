"""The fake CANN's start-up, called as the wheel calls it, and what the harness makes of the wheel on top of it."""

import json
import re
import textwrap

import pytest

from ascend_hil.ranks.supervisor import cann_errors

pytestmark = pytest.mark.slow  # the first use runs pip and the compiler

INVALID_DEVICE, NO_DEVICE, SETUP_ERROR = 107001, 207004, 507033
PRELUDE = """
import ctypes, json, os, sys

cann = ctypes.CDLL("libascendcl.so")

def mask(ids):
    os.environ["ASCEND_RT_VISIBLE_DEVICES"] = ids

def count():
    number = ctypes.c_uint()
    return cann.aclrtGetDeviceCount(ctypes.byref(number)) or number.value

def runtimes():
    return sorted({line.split("/")[-1].strip() for line in open("/proc/self/maps") if "libruntime_v" in line})

def continue_in_a_fork():
    if child := os.fork():
        sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))

def answer(*values):
    print(json.dumps(values))
"""


@pytest.fixture
def calling(on_the_wheel):
    def run(program, **how):
        done = on_the_wheel("-c", PRELUDE + textwrap.dedent(program), **how)
        done.answer = json.loads(done.output)
        return done

    return run


def opened(done):
    return [(event["device"], event["mask"]) for event in done.events if event["event"] == "open"]


@pytest.mark.parametrize(("profile", "library"), [("a3", "libruntime_v100.so"), ("a5", "libruntime_v200.so")])
def test_the_first_runtime_call_loads_the_chips_library(calling, profile, library):
    program = """
        cann.drvGetDevNum(ctypes.byref(ctypes.c_uint()))
        before = runtimes()
        cann.aclrtGetSocName()
        answer(before, runtimes())
    """
    assert calling(program, profile=profile).answer == [[], [library]]


@pytest.mark.parametrize("call", ["cann.aclrtGetSocName()", "count()", "cann.aclrtSetOpWaitTimeout(1)"])
def test_a_fork_keeps_the_mask_of_any_earlier_runtime_call(calling, call):
    """The TSD client reads the fork's own mask, and so refuses the third device, which the runtime would give."""
    program = f"""
        mask("4,5,6,7")
        {call}
        continue_in_a_fork()
        mask("6,7")
        answer(count(), [cann.aclrtSetDevice(index) for index in (0, 2, 4)])
    """
    done = calling(program)
    assert done.answer == [4, [0, SETUP_ERROR, INVALID_DEVICE]]
    assert opened(done) == [("4", "6,7")]


def test_a_fork_reads_its_own_mask_where_the_runtime_has_not_started(calling):
    program = """
        mask("4,5,6,7")
        continue_in_a_fork()
        mask("6,7")
        answer(count(), [cann.aclrtSetDevice(index) for index in (1, 1, 2)], os.getpid())
    """
    done = calling(program)
    assert done.answer[:2] == [2, [0, 0, INVALID_DEVICE]]
    assert opened(done) == [("7", "6,7")]
    assert {event["pid"] for event in done.events} == {done.answer[2]}


@pytest.mark.parametrize(
    ("ids", "count"),
    [("", NO_DEVICE), ("1,0", NO_DEVICE), ("1,1", NO_DEVICE), ("0,8,1", 1), ("0,1x,2", 1), ("0,3,", 2)],
)
def test_a_mask_ends_at_its_first_bad_entry_and_must_ascend(calling, ids, count):
    assert calling("answer(count())", ASCEND_RT_VISIBLE_DEVICES=ids).answer == [count]


def test_errors_go_to_the_folder_named_at_loading_under_the_forks_pid(calling, tmp_path):
    program = f"""
        continue_in_a_fork()
        os.environ["ASCEND_PROCESS_LOG_PATH"] = {str(tmp_path / "later")!r}
        answer(cann.aclrtSetDevice(9), os.getpid())
    """
    _, pid = calling(program, ASCEND_PROCESS_LOG_PATH=str(tmp_path / "first")).answer
    (plog,) = tmp_path.rglob("*.log")
    assert re.fullmatch(rf"first/debug/plog/plog-{pid}_\d{{17}}\.log", str(plog.relative_to(tmp_path)))
    time = r"\d{4}-\d\d-\d\d-\d\d:\d\d:\d\d\.\d{3}\.\d{3}"
    assert re.fullmatch(rf"\[ERROR\] RUNTIME\({pid},python[\d.]*\):{time} .*device 9.*", cann_errors([plog]))


def test_the_node_is_simulated_even_behind_another_npu_smi(on_the_wheel):
    program = """
        import importlib.metadata, json, pathlib, shutil
        from ascend_hil.node.probe import probe_node

        tool = pathlib.Path(shutil.which("npu-smi"))
        tool.write_text(tool.read_text().replace("ascend-hil's simulated", "the"))
        node = probe_node()
        print(json.dumps([node.simulated, node.profile, node.torch_npu_version, importlib.metadata.version("torch")]))
    """
    done = on_the_wheel("-c", textwrap.dedent(program))
    simulated, profile, torch_npu, torch = json.loads(done.output)
    assert (simulated, profile) == (True, "a5")
    assert torch_npu.partition(".post")[0] == torch.partition("+")[0]
    assert opened(done) == []


@pytest.mark.parametrize(
    ("call", "fault", "gap"),
    [
        ("x @ x.flatten()", "subject", None),
        ("torch_npu.npu_swiglu(x.long())", "subject", None),
        ("torch.npu.utilization()", "harness", "aclrtGetDeviceUtilizationRate"),
        ("torch_npu.npu_fast_gelu(x)", "harness", "aclnnFastGelu"),
        ("torch_npu.npu_cross_entropy_loss(x, x[0].long(), label_smoothing=0.5)", "harness", "label_smoothing"),
    ],
)
def test_what_the_fake_lacks_is_the_fault_of_the_harness(on_the_wheel, call, fault, gap):
    program = f"""
        import torch, torch_npu
        from ascend_hil.ranks.blame import fault_of

        x = torch.ones(2, 2, device="npu")
        try:
            {call}
            torch.npu.synchronize()
        except Exception as error:
            print("fault:", fault_of(error).value)
    """
    done = on_the_wheel("-c", textwrap.dedent(program))
    gaps = [event["what"] for event in done.events if event["event"] == "gap"]
    assert f"fault: {fault}" in done.output
    assert gap in gaps[0] if gap else not gaps


def test_only_the_simulated_torch_npu_shares_sharding_plans(on_the_wheel):
    program = """
        import pathlib, torch.distributed.tensor, torch_npu
        from ascend_hil.simulation import release_device, share_sharding_plans

        share_sharding_plans(pathlib.Path("plans"))
        print(release_device())
    """
    done = on_the_wheel("-c", textwrap.dedent(program))
    assert done.output == "False\n"
    assert not (done.folder / "plans").exists()
