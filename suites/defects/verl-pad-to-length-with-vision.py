"""With pad_to_length, a vision-language model gets boundaries for more tokens than its mask keeps.

Needs verl 0.9.1, megatron-core and triton, on a CPU. The two calls are those of `gptmodel_forward_model_engine`.
"""

import torch
from megatron.core import parallel_state
from verl.models.mcore.util import build_vlm_attn_mask_thd, preprocess_thd_engine

parallel_state.get_tensor_model_parallel_world_size = parallel_state.get_context_parallel_world_size = lambda: 1
parallel_state.get_context_parallel_rank = lambda: 0

tokens = torch.nested.nested_tensor([torch.arange(37), torch.arange(13)], layout=torch.jagged)
announced = int(preprocess_thd_engine(tokens, pad_to_length_bucket=32)[1].cu_seqlens_q_padded[-1])
kept = int(build_vlm_attn_mask_thd(tokens, pad_token_id=0)[1].sum())
print(f"the boundaries end at {announced}, and the model packs {kept} tokens")
raise SystemExit(announced != kept)
