"""verl lays out replayed routes for a packed row, also where the router gets a padded batch.

Here each token's route is the token itself. Needs verl, megatron-core and triton, on a CPU.
"""

from unittest.mock import MagicMock, patch

import torch
import torch.distributed as dist
from megatron.core import parallel_state
from megatron.core.transformer import TransformerConfig
from verl.models.mcore.util import preprocess_bshd_engine
from verl.utils import tensordict_utils as tu
from verl.utils.megatron import router_replay_utils
from verl.workers.config import McoreEngineConfig
from verl.workers.engine.megatron import transformer_impl

dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
parallel_state.initialize_model_parallel()
router = MagicMock()
router_replay_utils.iter_model_routers = lambda model: [(1, router)]
router_replay_utils.device_name = "cpu"

rows = [torch.tensor([1, 2, 3, 4]), torch.tensor([5, 6])]
tokens = torch.nested.nested_tensor(rows, layout=torch.jagged)
routes = torch.nested.nested_tensor([row[:, None, None] for row in rows], layout=torch.jagged)
engine = MagicMock(engine_config=McoreEngineConfig(use_remove_padding=False), enable_routing_replay=True)
engine.tf_config = TransformerConfig(num_layers=1, hidden_size=4, num_attention_heads=1)
unused = {"attention_mask": None, "multi_modal_inputs": {}, "loss_mask": tokens}
engine.prepare_model_inputs.return_value = {"input_ids": tokens, "routed_experts": routes, **unused}
batch = tu.get_tensordict({"input_ids": tokens}, {"temperature": 1.0})
unneeded = dict.fromkeys(("RouterReplayHelper", "set_model_router_replay_action"), MagicMock())
with (
    patch.multiple(transformer_impl, get_device_id=lambda: "cpu", **unneeded),
    patch("verl.models.mcore.get_mcore_engine_forward_fn"),
):
    transformer_impl.MegatronEngineWithLMHead.forward_step(engine, iter([batch]), torch.nn.Module(), None, print)

replayed = router.set_target_indices.call_args.args[0].flatten().tolist()
routed = preprocess_bshd_engine(tokens)[0].T.flatten().tolist()  # Megatron's layers put the sequence first
print(f"the router gets the tokens {routed}, and the routes of the tokens {replayed}")
raise SystemExit(routed != replayed)
