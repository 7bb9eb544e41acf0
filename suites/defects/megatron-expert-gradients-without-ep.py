"""At TP=2, EP=1 and ETP=1, both ranks hold every expert and see other tokens, and nothing sums their gradients.

Layers choose the expert groups only where EP > 1. Needs megatron-core and triton, on a CPU:

    torchrun --standalone --local-addr=127.0.0.1 --nproc-per-node=2 megatron-expert-gradients-without-ep.py
"""

import torch
import torch.distributed as dist
from megatron.core import parallel_state
from megatron.core.distributed import DistributedDataParallel, DistributedDataParallelConfig, finalize_model_grads
from megatron.core.process_groups_config import ProcessGroupCollection
from megatron.core.tensor_parallel import ColumnParallelLinear, RowParallelLinear
from megatron.core.transformer import TransformerConfig
from megatron.core.transformer.mlp import MLPSubmodules
from megatron.core.transformer.moe.experts import SequentialMLP

torch.compiler.set_stance("force_eager")
torch.cuda.current_device = lambda: "cpu"
dist.init_process_group("gloo")
parallel_state.initialize_model_parallel(tensor_model_parallel_size=2, expert_tensor_parallel_size=1)

config = TransformerConfig(
    num_layers=1,
    hidden_size=16,
    num_attention_heads=2,
    num_moe_experts=2,
    add_bias_linear=False,
    tensor_model_parallel_size=2,
    expert_tensor_parallel_size=1,
    sequence_parallel=True,
    use_cpu_initialization=True,
)
torch.manual_seed(0)
groups = ProcessGroupCollection.use_mpu_process_groups()
experts = SequentialMLP(2, config, MLPSubmodules(ColumnParallelLinear, RowParallelLinear), pg_collection=groups)
model = DistributedDataParallel(config, DistributedDataParallelConfig(), experts)

torch.manual_seed(dist.get_rank())  # with sequence parallelism, each rank routes its own part of the sequence
model(torch.randn(8, 16), torch.tensor([4, 4]), torch.ones(8))[0].sum().backward()
finalize_model_grads([model])
norms = [0.0, 0.0]
dist.all_gather_object(norms, experts.local_experts[0].linear_fc1.weight.main_grad.norm().item())
print(f"expert 0 has {groups.expt_dp.size()} replicas, whose gradients have the norms {norms}")
raise SystemExit(norms[0] != norms[1])
