"""verl's chunked vocab-parallel entropy fails in backward with two chunks.

The chunks are views of one tensor, so they share a version counter, and each backward pass edits its chunk in place.
Needs verl, megatron-core and triton, on a CPU.
"""

import torch
import torch.distributed as dist
from megatron.core import parallel_state
from verl.utils.megatron.tensor_parallel import vocab_parallel_entropy_with_chunking

torch.compiler.set_stance("force_eager")
dist.init_process_group("fake", store=dist.HashStore(), rank=0, world_size=1)  # one rank has nobody to talk to
parallel_state.get_tensor_model_parallel_group = lambda: dist.group.WORLD

for chunk_size in (8, 4):
    logits = torch.randn(1, 8, 16, requires_grad=True) * 1
    try:
        vocab_parallel_entropy_with_chunking(logits, chunk_size).sum().backward()
    except RuntimeError as error:
        raise SystemExit(f"8 tokens in chunks of {chunk_size}: {error}") from None
    print(f"8 tokens in chunks of {chunk_size}: backward works")
