"""verl lays out replayed routes for a packed row, also where the router gets a padded batch.

Here each token's route is the token itself. Needs verl, megatron-core and triton, on a CPU.
"""

from unittest.mock import MagicMock

import torch
import torch.distributed as dist
from megatron.core import parallel_state
from megatron.core.transformer import TransformerConfig
from verl.models.mcore.util import preprocess_bshd_engine
from verl.utils.megatron import router_replay_utils

dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
parallel_state.initialize_model_parallel()
router = MagicMock()
router_replay_utils.iter_model_routers = lambda model: [(1, router)]
router_replay_utils.device_name = "cpu"

rows = [torch.tensor([1, 2, 3, 4]), torch.tensor([5, 6])]
tokens = torch.nested.nested_tensor(rows, layout=torch.jagged)
routes = torch.nested.nested_tensor([row[:, None, None] for row in rows], layout=torch.jagged)
config = TransformerConfig(num_layers=1, hidden_size=4, num_attention_heads=1)
router_replay_utils.set_router_replay_data(routes, None, config, model=torch.nn.Module())

replayed = router.set_target_indices.call_args.args[0].flatten().tolist()
routed = preprocess_bshd_engine(tokens)[0].T.flatten().tolist()  # Megatron's layers put the sequence first
print(f"the router gets the tokens {routed}, and the routes of the tokens {replayed}")
raise SystemExit(routed != replayed)
