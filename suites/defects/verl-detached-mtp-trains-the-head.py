"""verl detaches the output layer from the MTP loss only where core has no `process_mtp_loss`.

With core 0.18 that loss trains the policy's output layer, whatever `detach_encoder` says.
Needs verl, megatron-core 0.18 and triton, on a CPU.
"""

from types import SimpleNamespace

import torch
from verl.models.mcore import mtp_patch


class OutputLayer(torch.nn.Linear):
    def forward(
        self, hidden: torch.Tensor, weight: torch.Tensor | None = None, runtime_gather_output: object = None
    ) -> tuple[torch.Tensor, None]:
        return torch.nn.functional.linear(hidden, self.weight if weight is None else weight), None


def surprise(labels: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.cross_entropy(logits.permute(1, 2, 0), labels, reduction="none")


config = SimpleNamespace(mtp_num_layers=1, mtp_loss_scaling_factor=0.1, calculate_per_token_loss=False)
mtp_patch._get_patching_model = lambda model: model  # it takes only a whole GPTModel
tokens, norms = torch.arange(6)[None], {}
for in_core in (False, mtp_patch._HAS_PROCESS_MTP_LOSS):
    mtp_patch._HAS_PROCESS_MTP_LOSS = in_core
    model = SimpleNamespace(config=config, post_process=True, training=False, share_embeddings_and_output_weights=False)
    model.output_layer, model.compute_language_model_loss = OutputLayer(4, 8, bias=False), surprise
    mtp_patch.patch_mtp_layer_get_embeddings(model)  # all that detach_encoder does
    hidden = torch.randn(12, 1, 4, requires_grad=True)  # the model's states, and then the MTP layer's
    logits = mtp_patch._megatron_gptmodel_postprocess(model, hidden, tokens, None, tokens, None, None, None)
    (logits * 0).sum().backward()  # only the MTP loss is left
    norms[in_core] = model.output_layer.weight.grad.norm().item()
    print(f"with {'core' if in_core else 'verl'}'s MTP loss, the output layer's gradient has norm {norms[in_core]:.2g}")
raise SystemExit(any(norms.values()))
