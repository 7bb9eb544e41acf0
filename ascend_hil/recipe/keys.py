"""Which keys of verl's config can change the answer, and which one a misspelt key was meant to be."""

import difflib
from collections.abc import Iterable

from ascend_hil.defects.globs import matches_any

MODEL_PATHS = ("actor_rollout_ref.model.path", "critic.model.path", "model.path")
_READ = (
    *(f"{section}.*" for section in ("actor_rollout_ref", "algorithm", "critic", "model", "engine", "optim")),
    *(
        "checkpoint.*",
        "model_engine",
        "engine",
        "optim",
        "distillation.enabled",
        "*_batch_size",
        "*_batch_size_per_gpu",
    ),
    *("data.use_dynamic_bsz", "data.pad_mode", "trainer.nnodes", "trainer.n_gpus_per_node", "trainer.save_freq"),
    *("trainer.use_v1", "trainer.v1.trainer_mode"),
)
# The run has values of its own for these, or no use for them.
_UNREAD = (
    *("*optim.lr", "*max_token_len_per_gpu", "*.gpu_memory_utilization", "*.max_num_batched_tokens", "*.max_model_len"),
    *("*.max_num_seqs", "*_length", "*.val_kwargs.*", "*.top_p", "*.top_k", "*.profiler.*", "*.trace.*"),
    *("*.multi_turn.*", "*.agent.*", "*.prometheus.*", "*.tokenizer_path", "*.custom_chat_template", "*_config_path"),
    *("*.dist_checkpointing_path", "data.val_batch_size", "data.gen_batch_size"),
)
_MOST_SET = ("actor_rollout_ref.actor.", "actor_rollout_ref.rollout.", "actor_rollout_ref.model.", "data.")
_SHORT_FORMS = {
    "tp": "tensor_model_parallel_size",
    "pp": "pipeline_model_parallel_size",
    "cp": "context_parallel_size",
    "ep": "expert_model_parallel_size",
    "etp": "expert_tensor_parallel_size",
}


def can_matter(key: str) -> bool:
    return matches_any(_READ, key) and not matches_any(_UNREAD, key)


def nearest_key(key: str, known: Iterable[str]) -> str:
    """A key that has the same ending comes first, because people leave out the start."""
    *parents, name = key[:200].split(".")
    key, keys = ".".join([*parents, _SHORT_FORMS.get(name, name)]), list(known)
    same_name = [each for each in keys if each.rpartition(".")[2] == key.rpartition(".")[2]]
    if same_ending := [each for each in same_name if each.endswith(f".{key}")]:
        return min(same_ending, key=lambda each: (not each.startswith(_MOST_SET), len(each)))
    return difflib.get_close_matches(key, same_name or keys, n=1, cutoff=0)[0]
