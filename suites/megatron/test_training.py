import pytest

from ascend_hil.training.cases import megatron

pytestmark = pytest.mark.any_family

# Only bf16 goes through MindSpeed's delta rule and fused weight gradient. Triton's interpreter takes minutes for each
# linear layer, so those cases are short or shallow.
PADDED = [
    *megatron.cases("dense tp2 ppo recompute | 4layers temperatures cosine micro4", level="quick"),
    *megatron.cases(
        "dense one-rank | 4layers micro4",
        "dense one-rank warm-up | untied 4layers 4rows offload",
        "dense one-rank images | 4layers micro4",
        "dense dp2 ppo dynamic offload | 4layers temperatures cosine",
        "dense pp2 | 4layers micro4",
        "dense tp2 bf16 | 4layers real_heads 1step rows:81,22,37,13 micro4",
        "moe ep2 bf16 | 4layers real_heads 1step rows:81,22,37,13 micro1",  # so that the fused gradient accumulates
        "moe one-rank images | 4layers micro8",
        "moe ep2 ppo published-flags | 4layers ppo_seq_mean temperature micro4",
        "moe tp2 etp2 | 4layers micro8",
        "moe one-rank bf16 published-recipe | real_heads micro8",
        "dense tp2 published short_rows empty_responses | ppo_seq_mean",
        "dense tp2 1kv_head | 1step 4rows",
    ),
    *megatron.cases(
        "dense dp2 bf16 | 4layers real_heads micro4 offload",
        "dense one-rank bf16 triton-l2norm | 4layers real_heads 1step rows:81,22,37,13",
        "moe one-rank | 4layers micro4",
        "moe tp2 ep2 bf16 published-optimizer | 4layers real_heads published-recipe micro8",
        "dense tp2 images | 4layers",
        # Untied, because bridge 0.5.1 cannot load tied embeddings into virtual stages.
        "dense pp2 virtual-stages | untied 4layers",
        "dense dp2 tp2 ppo | 4layers temperatures cosine",
        "dense dp2 pp2 ppo dynamic | 4layers temperatures cosine",
        "moe dp2 | 4layers",
        "moe pp2 recompute | 4layers",
        "moe tp2 pp2 ep2 published-flags | 4layers ppo_seq_mean temperature offload",
        "moe tp2 pp2 ep2 bf16 published-recipe | 4layers real_heads",
        "dense tp4 4linear_heads | untied ppo 4rows",  # with two KV heads
        "moe tp4 ep4 4linear_heads published | 4kv_heads 8experts ppo 4rows",
        "moe ep4 published | 8experts ppo dynamic empty_responses",
        "dense one-rank long_row | ppo 1step micro1",
        "dense dp3 offload | micro1",
        level="full",
    ),
]
_PACKED = [
    *megatron.cases(
        "dense dp2 ppo per-token-loss | packed 4layers temperatures cosine dynamic",
        "moe tp2 ep2 | packed 4layers micro4",
    ),
    *megatron.cases(
        "dense one-rank images | packed 4layers",
        "dense pp2 | packed 4layers",
        "moe tp2 ep2 short_rows empty_responses | packed ppo",
        level="full",
    ),
]


@pytest.mark.parametrize("case", PADDED)
def test_padded_training_matches_plain_transformers(trial):
    """At each step, every token's log-prob, the loss, every gradient and every weight are plain transformers'."""
    trial.train_and_compare().everything()


@pytest.mark.parametrize("case", _PACKED)
def test_packed_training_matches_plain_transformers(trial):
    """Sequences packed into one row train as they do alone: no padding counts, and no state crosses a boundary."""
    trial.train_and_compare().everything()


@megatron.each_case(
    "moe tp2 ep2 published | forward_only temperature dynamic offload 1step",
    full=["dense pp2 published | 4layers forward_only 1step"],
)
def test_reference_policy_matches_plain_transformers(trial):
    """The reference policy takes its layout from the actor's options, leaves out MTP, and gives the right log-probs."""
    trial.train_and_compare().everything()
