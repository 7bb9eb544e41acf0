"""verl's Megatron engine ignores `optim.betas`. Needs verl, megatron-core and triton; no accelerator."""

from verl.utils.megatron.optimizer import init_megatron_optim_config
from verl.workers.config import McoreOptimizerConfig

asked = (0.85, 0.95)
config = init_megatron_optim_config(McoreOptimizerConfig(lr=1e-5, betas=asked))
used = (config.adam_beta1, config.adam_beta2)
print(f"optim.betas is {asked}, and Megatron's Adam gets {used}")
raise SystemExit(used != asked)
