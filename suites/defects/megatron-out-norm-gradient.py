"""Under TP without sequence parallelism, GatedDeltaNet's out_norm gets another gradient on each rank.

Its weight is shared by all heads, and each rank sees only its own. Needs megatron-core and triton, on a CPU:

    torchrun --standalone --local-addr=127.0.0.1 --nproc-per-node=2 megatron-out-norm-gradient.py
"""

import torch
import torch.distributed as dist
from megatron.core import parallel_state
from megatron.core.distributed import DistributedDataParallel, DistributedDataParallelConfig, finalize_model_grads
from megatron.core.process_groups_config import ProcessGroupCollection
from megatron.core.ssm import gated_delta_net as gdn
from megatron.core.tensor_parallel import ColumnParallelLinear, RowParallelLinear
from megatron.core.transformer import TransformerConfig
from megatron.core.transformer.torch_norm import WrappedTorchNorm

torch.compiler.set_stance("force_eager")
torch.cuda.current_device = lambda: "cpu"
gdn.HAVE_FLA = True  # deterministic mode calls none of its kernels
dist.init_process_group("gloo")
parallel_state.initialize_model_parallel(tensor_model_parallel_size=2)

config = TransformerConfig(
    num_layers=1,
    hidden_size=16,
    num_attention_heads=2,
    normalization="RMSNorm",
    tensor_model_parallel_size=2,
    sequence_parallel=False,
    deterministic_mode=True,
    use_cpu_initialization=True,
    perform_initialization=False,
)
parts = gdn.GatedDeltaNetSubmodules(ColumnParallelLinear, WrappedTorchNorm, RowParallelLinear)
groups = ProcessGroupCollection.use_mpu_process_groups()
layer = gdn.GatedDeltaNet(config, parts, use_qk_l2norm=False, pg_collection=groups)
torch.manual_seed(dist.get_rank())
for name, weight in layer.named_parameters():
    weight.data.fill_(1) if name.startswith("out_norm") else weight.data.normal_(std=0.1)
model = DistributedDataParallel(config, DistributedDataParallelConfig(), layer)

torch.manual_seed(0)
model(torch.randn(8, 1, 16), None)[0].square().sum().backward()
finalize_model_grads([model])
norms = [0.0, 0.0]
dist.all_gather_object(norms, layer.out_norm.weight.main_grad.norm().item())
print(f"the gradient of this replicated weight has the norms {norms} on the two ranks")
raise SystemExit(norms[0] != norms[1])
