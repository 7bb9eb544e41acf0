import itertools

import numpy as np
import pytest

from ascend_hil.models.tiny import DENSE, MOE
from ascend_hil.training.batches import batch
from ascend_hil.training.cases import fsdp
from ascend_hil.training.spec import AdamW, Ppo, TrainingSpec
from ascend_hil.training.trace import KEPT_WHOLE
from suites.fsdp.pairs import PAIRS
from tools.options.__main__ import ALL_PAIRS


@pytest.mark.parametrize("tiny", [DENSE, MOE])
def test_tiny_checkpoint_is_the_same_each_time_and_is_compared_whole(tiny, tmp_path):
    first, second = (tiny.folder(tmp_path) / "model.safetensors" for _ in range(2))
    assert first != second
    assert first.read_bytes() == second.read_bytes()
    assert max(map(np.prod, tiny.shapes.values())) <= KEPT_WHOLE


def test_ranks_get_unequal_token_counts():
    for step, ranks in itertools.product((0, 1), (2, 4)):
        counts = (
            np.array([sample.counted.sum() for sample in batch(TrainingSpec(), step)]).reshape(ranks, -1).sum(axis=1)
        )
        assert len(set(counts)) > 1


def test_ppo_batch_reaches_every_part_of_the_loss_and_no_corner():
    ppo, samples = Ppo(), batch(TrainingSpec(), 0)
    ratios = np.exp(np.concatenate([sample.log_ratio_to_old for sample in samples]))
    gains = np.concatenate([sample.advantages for sample in samples]) > 0
    corners = np.array([1 - ppo.clip_low, 1 + ppo.clip_high, ppo.clip_dual])
    assert len(set(zip(np.digitize(ratios, corners), gains, strict=True))) == 8
    assert np.abs(np.log(ratios[:, None] / corners)).min() > 0.1


def test_picture_takes_a_grid_of_positions_and_text_goes_on_after_it():
    sample = batch(TrainingSpec(pictures=True), 0)[0]
    assert sample.picture["image_grid_thw"].tolist() == [[1, 8, 6]]
    assert np.flatnonzero(sample.tokens == DENSE.config["image_token_id"]).tolist() == list(range(3, 15))
    assert sample.positions[:, 14:16].T.tolist() == [[14, 3, 6, 5], [15, 7, 7, 7]]
    assert sample.prompt_length > 15


def test_cosine_warms_up_and_ends_at_its_floor():
    adam = AdamW(schedule="cosine", warm_up_steps=2)
    assert [adam.share_of_peak(step) for step in range(5)] == pytest.approx([0, 0.5, 1, 0.55, 0.1])


@pytest.mark.parametrize("pairs", ALL_PAIRS, ids=lambda pairs: pairs.file.parent.name)
def test_full_level_has_every_pair_of_choices(pairs):
    assert not pairs.missing(pairs.lines), "Run `python -m tools.options`."


def test_pairs_that_are_lost_are_added_again():
    kept = [line for line in PAIRS.lines if not {"lora", "ulysses2"} <= set(line.split())]
    assert {"lora", "ulysses2"} in [{one, other} for (_, one), (_, other) in PAIRS.missing(kept)]
    lines = PAIRS.completed(kept)
    assert (lines[: len(kept)], PAIRS.missing(lines)) == (kept, set())


def test_words_add_up_and_later_ones_win():
    case = fsdp.case_of("moe fsdp1 4ranks hybrid prefetch packed stock_kernel")
    assert case.setup.engine_options == {"fsdp_size": 2, "forward_prefetch": True}
    assert (case.setup.packed, case.setup.delta_rule, case.tiny_spec.model.experts) == (True, "stock", 4)
