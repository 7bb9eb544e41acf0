"""Jobs and stacks for the tests of `ascend-hil recipe`."""

from ascend_hil.defects import load_defects
from ascend_hil.paths import root
from ascend_hil.recipe.composing import job_from
from ascend_hil.recipe.encounters import Catalogue
from ascend_hil.recipe.paste import Paste, read_paste
from ascend_hil.recipe.shapes import published
from ascend_hil.record.model import Subject
from ascend_hil.subjects.packages import locate

CONFIGS = locate("verl", []) / "trainer" / "config"
DEFECTS = load_defects(root() / "suites")
ACTOR, MODEL, ROLLOUT = (f"actor_rollout_ref.{part}" for part in ("actor", "model", "rollout"))
CURRENT = {"verl": "0.9.1", "transformers": "5.10.4", "megatron-core": "0.18.0", "megatron-bridge": "0.5.1"}

# A GRPO job on eight devices that meets no defect.
SOUND = [
    "algorithm.adv_estimator=grpo",
    f"{ACTOR}.strategy=fsdp2",
    f"{ACTOR}.ppo_micro_batch_size_per_gpu=1",
    f"{ROLLOUT}.log_prob_micro_batch_size_per_gpu=1",
    f"{ROLLOUT}.name=vllm",
]
ON_MEGATRON = [
    "model_engine=megatron",
    *(each for each in SOUND if "strategy" not in each),
    f"{MODEL}.use_remove_padding=False",
    f"{ACTOR}.megatron.vanilla_mbridge=False",
    f"+{ACTOR}.megatron.override_transformer_config.use_flash_attn=True",
    f"+{ACTOR}.megatron.override_transformer_config.moe_permute_fusion=True",
]


def job_of(*overrides, text=None):
    return job_from(CONFIGS, Paste() if text is None else read_paste(text), overrides, None, has_shape=True)


def catalogue(like="27B", defects=DEFECTS, **versions):
    return Catalogue(defects, [Subject(*each, "/site") for each in (CURRENT | versions).items()], published(like))
