"""Prints, as JSON, how this node's torch_npu answers questions on which the two simulations could differ."""

import json
import multiprocessing
import pickle
import tempfile
import warnings

import torch
import torch.distributed as dist
import torch_npu
from torch.multiprocessing import reductions

warnings.simplefilter("ignore")
FORK = multiprocessing.get_context("fork")


def attempt(question):
    try:
        return question()
    except RuntimeError as error:
        return f"raises: {str(error).splitlines()[0]}"


def in_forks(*programs):
    """Each program returns its answers. This process never starts the device."""
    queue = FORK.SimpleQueue()
    children = [FORK.Process(target=lambda program=program: queue.put(program()), daemon=True) for program in programs]
    for child in children:
        child.start()
    for child in children:
        child.join(120)
        assert child.exitcode == 0
    return {name: answer for _ in children for name, answer in queue.get().items()}


def allocated_for(size):
    before = torch.npu.memory_allocated()
    held = torch.empty(size, dtype=torch.uint8, device="npu")
    return torch.npu.memory_allocated(held.device) - before


def memory():
    torch.npu.set_device(0)
    sizes = [allocated_for(size) for size in (0, 24, 480, 513, 5000)]
    held = torch.empty(6, device="npu")
    return {
        "allocated": sizes,
        "allocated for 512 bytes": allocated_for(512),
        "reserved": torch.npu.memory_reserved(held.device),
    }


def layouts():
    x = torch.arange(6.0).view(2, 3).npu().T
    picture = torch.ones(1, 2, 3, 4, device="npu")
    results = {
        "product": x * 2,
        "negation": -x,
        "comparison": x > 1,
        "where": torch.where(x > 1, x, x),
        "gelu": torch.nn.functional.gelu(x),
        "clone": x.clone(),
        "cast": x.bfloat16(),
        "zeros_like": torch.zeros_like(x),
        "in place": x.clone().mul_(2),
    }
    return {
        "strides": {name: result.stride() for name, result in results.items()},
        "empty in channels_last": attempt(
            lambda: torch.empty_like(picture, memory_format=torch.channels_last).stride()
        ),
        "to channels_last": attempt(lambda: picture.to(memory_format=torch.channels_last).stride()),
    }


def generators():
    generator = torch.Generator("npu").manual_seed(5)
    first = torch.rand(4, device="npu", generator=generator)
    state, offset = generator.get_state(), generator.get_offset()
    generator.set_offset(0)
    return {
        "the state is the seed and the offset": state.view(torch.int64).tolist() == [5, offset],
        "offset after a draw": offset,
        "offset 0 repeats the draw": torch.equal(first, torch.rand(4, device="npu", generator=generator)),
        "the host takes the device's state": attempt(lambda: torch.Generator().set_state(state) and True) is True,
        "the device takes the host's state": attempt(lambda: generator.set_state(torch.get_rng_state()) and True),
    }


def operators():
    x, experts = torch.ones(3, 16, device="npu"), torch.zeros(3, 2, dtype=torch.int32, device="npu")
    counting = {"expert_tokens_num_type": 1, "expert_tokens_num_flag": True, "active_expert_range": [0, 4]}
    routed = torch_npu.npu_moe_init_routing_v2(x, experts, active_num=6, expert_num=4, **counting)
    query = torch.ones(1, 2, 16, 16, dtype=torch.bfloat16, device="npu", requires_grad=True)
    attended = torch.nn.functional.scaled_dot_product_attention(query, query, query)
    return {
        "outputs of init_routing": [[list(each.shape), str(each.dtype)] for each in routed],
        "attention is fused": "Fusion" in attended.grad_fn.name(),
    }


def exporter(pipe):
    whole = torch.ones(4, device="npu")
    address = whole.data_ptr()
    pipe.send(attempt(lambda: pickle.dumps(reductions.reduce_tensor(whole))))
    kept = whole.data_ptr() == address
    whole = None
    torch.full((4,), 9.0, device="npu")
    torch.npu.synchronize()
    pipe.send("dropped")
    pipe.recv()
    return {"an export keeps the address": kept}


def importer(pipe):
    handle, _ = pipe.recv(), pipe.recv()
    answers = {"export": handle if isinstance(handle, str) else "gives a handle"}
    if isinstance(handle, bytes):
        rebuild, fields = pickle.loads(handle)
        opened = attempt(lambda: rebuild(*fields))
        is_open = isinstance(opened, torch.Tensor)
        answers["opening after the exporter dropped its tensor"] = attempt(opened.tolist) if is_open else opened
        answers["exporting an opened tensor"] = is_open and attempt(lambda: bool(reductions.reduce_tensor(opened)))
    pipe.send("done")
    return answers


def collectives(rank, folder):
    torch.npu.set_device(rank)
    dist.init_process_group("hccl", f"file://{folder}/rendezvous", rank=rank, world_size=2)

    def columns():
        return list((torch.arange(8.0) + 1).view(2, 4).npu().chunk(2, dim=1))

    def scattered(parts):
        share = torch.zeros(2, 2, device="npu")
        dist.scatter(share, parts if rank == 0 else None, 0)
        return share.tolist()

    def transposes():
        return [part.contiguous().T for part in columns()]

    def gathered(parts):
        dist.all_gather(parts, torch.arange(4.0).view(2, 2).npu() + rank)
        return [part.tolist() for part in parts]

    def reduce_scattered(parts):
        share = torch.zeros(2, 2, device="npu")
        dist.reduce_scatter(share, parts)
        return share.tolist()

    def summed(dtype):
        total = torch.ones(1, dtype=dtype).npu()
        dist.all_reduce(total)
        return total.tolist()

    answers = {
        "scatter of columns": scattered(columns())[0],  # the rest comes from memory that nothing wrote
        "scatter of transposes": scattered(transposes()),
        "all_gather into columns": attempt(lambda: gathered(columns())),
        "all_gather into transposes": attempt(lambda: gathered(transposes())),
        "reduce_scatter of columns": attempt(lambda: reduce_scattered(columns())),
        "reduce_scatter of transposes": attempt(lambda: reduce_scattered(transposes())),
        "float64 all_reduce": attempt(lambda: summed(torch.float64)),
    }
    dist.barrier()
    return answers if rank == 0 else {}


if __name__ == "__main__":
    ours, theirs = FORK.Pipe()
    found = in_forks(lambda: memory() | layouts() | generators() | operators())
    found |= in_forks(lambda: exporter(ours), lambda: importer(theirs))
    with tempfile.TemporaryDirectory() as folder:
        found |= in_forks(lambda: collectives(0, folder), lambda: collectives(1, folder))
    print(json.dumps(found))
