"""Single-device cases, in the order that they run. Those that may upset a real runtime come last."""

import gc
import io
from typing import Any

import torch
from torch.nn import functional

MIB = 1 << 20
_LONG = 1 << 20  # elements: enough for a real copy to be still under way when it returns


def arithmetic() -> tuple[str, list[float], list[float]]:
    values = torch.tensor([1.0, 2.0, 3.0], device="npu", requires_grad=True)
    squares = values * values
    squares.sum().backward()
    return str(squares.device), squares.tolist(), values.grad.tolist()


def host_scalar_and_index() -> list[float]:
    return (torch.tensor([1.0, 2.0, 3.0], device="npu") * torch.tensor(2.0))[torch.tensor([2, 0])].tolist()


def copies_after_writes() -> tuple[list[float], list[float]]:
    host = torch.zeros(2)
    on_device = host.to("npu")
    back = on_device.cpu()
    host += 1
    back += 2
    return on_device.tolist(), host.tolist()


def float64_cast() -> str:
    return str(torch.ones(1, device="npu").to(torch.float64).dtype)


def bfloat16_rounding() -> tuple[bool, list[float]]:
    ties = torch.tensor([1 + 2**-8, 1 + 3 * 2**-8], device="npu")
    return torch.npu.is_bf16_supported(), ties.bfloat16().float().tolist()


def autocast_dtypes() -> dict[str, str]:
    matrix = torch.ones(16, 16, device="npu")
    with torch.autocast("npu", torch.bfloat16):
        product = functional.linear(matrix, matrix)
        results = {"linear": product, "softmax": product.softmax(-1), "add": product + product}
        results["addcmul"] = torch.addcmul(matrix, product, product)
    return {name: str(result.dtype) for name, result in results.items()}


def expert_counts() -> list[int]:
    return torch.histc(torch.tensor([[0, 3], [3, 1]], device="npu"), bins=4, min=0, max=4).tolist()


def download_before_and_after_synchronize() -> tuple[bool, bool]:
    target = torch.zeros(_LONG).pin_memory()
    target.copy_(torch.ones(_LONG, device="npu"), non_blocking=True)
    before = bool(target.numpy()[-1] == 1)  # a race on purpose, where the checker does not look
    torch.npu.synchronize()
    return before, bool((target == 1).all())


def download_after_event() -> list[float]:
    source, stream = torch.ones(_LONG, device="npu"), torch.npu.Stream()
    stream.wait_stream(torch.npu.current_stream())
    with torch.npu.stream(stream):
        target = source.to("cpu", non_blocking=True)
    stream.record_event().synchronize()
    return target.unique().tolist()


def upload_change_download_change() -> tuple[list[float], list[float]]:
    on_device = torch.ones(_LONG).pin_memory().to("npu", non_blocking=True)
    on_device += 1
    between = on_device.to("cpu", non_blocking=True)
    on_device += 1
    torch.npu.synchronize()
    return between.unique().tolist(), on_device.cpu().unique().tolist()


def _settled_memory() -> int:
    """Work still in the queue, and garbage, hold tensors of earlier cases."""
    torch.npu.synchronize()
    gc.collect()
    return torch.npu.memory_allocated()


def storage_freed_and_refilled() -> tuple[int, list[float]]:
    whole = torch.zeros(MIB, device="npu")
    view, held = whole[1:3], _settled_memory()
    whole.untyped_storage().resize_(0)
    freed = held - torch.npu.memory_allocated()
    whole.untyped_storage().resize_(whole.nbytes)
    whole.fill_(7)
    return freed, view.tolist()


def parameter_offloaded_and_back() -> list[Any]:
    parameter = torch.nn.Parameter(torch.tensor([1.0, 2.0], device="npu"))
    parameter.data = parameter.data.cpu()
    offloaded = parameter.device.type
    parameter.data = parameter.data.to("npu")
    return [offloaded, parameter.device.type, parameter.tolist()]


def saved_and_loaded() -> tuple[str, list[float]]:
    file = io.BytesIO()
    torch.save(torch.tensor([1.0, 2.0], device="npu"), file)
    loaded = torch.load(io.BytesIO(file.getvalue()))
    return loaded.device.type, loaded.tolist()


def _draw() -> list[list[float]]:
    return [torch.rand(8, device="npu").tolist(), functional.dropout(torch.ones(64, device="npu")).tolist()]


def draws_by_seed() -> list[Any]:
    draws = []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        draws.append(_draw())
    return draws


def draws_around_a_restored_state() -> list[Any]:
    state = torch.npu.get_rng_state()
    first, second = _draw(), _draw()
    torch.npu.set_rng_state(state)
    return [first, second, _draw()]


def host_generator_moved_by_device_draws() -> bool:
    state = torch.get_rng_state()
    _draw()
    return not torch.equal(state, torch.get_rng_state())


def memory_around_64_mib() -> dict[str, int]:
    before = _settled_memory()
    torch.npu.reset_peak_memory_stats()
    tensor = torch.empty(64 * MIB, dtype=torch.uint8, device="npu")
    held, reserved = torch.npu.memory_allocated(), torch.npu.memory_reserved()
    del tensor
    after, peak = torch.npu.memory_allocated(), torch.npu.max_memory_allocated()
    return {"held": held - before, "after": after - before, "peak": peak - before, "reserved": reserved - before}


def free_and_total() -> tuple[int, int]:
    return torch.npu.mem_get_info()


def allocation_past_the_limit() -> None:
    """A lowered limit, so that no memory is taken from a shared card to find the real one."""
    torch.npu.empty_cache()
    torch.npu.set_per_process_memory_fraction(0.01)
    try:
        torch.empty(torch.npu.mem_get_info()[1] // 20, dtype=torch.uint8, device="npu")
    finally:
        torch.npu.set_per_process_memory_fraction(1.0)


def sum_after_out_of_memory() -> float:
    return torch.ones(MIB, device="npu").sum().item()


def host_and_device_added() -> list[float]:
    return (torch.ones(2, device="npu") + torch.ones(2)).tolist()


def float8_round_trip() -> list[float]:
    return torch.tensor([0.5, 1.1, -448.0], device="npu").to(torch.float8_e4m3fn).float().tolist()
