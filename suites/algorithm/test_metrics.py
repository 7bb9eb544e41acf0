import numpy as np

from ascend_hil.algorithm import losses
from ascend_hil.algorithm.losses import kl_estimate
from ascend_hil.algorithm.rollouts import EXPERTS, PROMPT_WIDTH, WIDTH
from suites.algorithm.cases import POLICY_LOSSES, VALUE_LOSSES, AlgorithmCase
from suites.algorithm.questions import PLACES, asks, compare


def summaries(values_by_name):
    return {
        f"{name}/{kind}": getattr(values, kind)()
        for name, values in values_by_name.items()
        for kind in ("mean", "max", "min")
    }


@asks("batch metrics", {"": AlgorithmCase()}, PLACES)
def test_metrics_of_a_batch_count_the_right_tokens(case, found, measure):
    """Scores leave out aborted responses. Values and the gap to the rollout leave out padding and tools' outputs."""
    batch = case.batch
    answered, counted = batch.lengths > 0, batch.counted
    now, sampled = np.exp(batch.old[counted]), np.exp(batch.rollout[counted])
    unexplained = (batch.returns - batch.values)[counted].var(ddof=1) / (batch.returns[counted].var(ddof=1) + 1e-5)
    spreads = {
        "critic/score": batch.scores.sum(1)[answered],
        "critic/rewards": (batch.scores - counted / 8).sum(1)[answered],
        "critic/advantages": batch.advantages[counted],
        "critic/returns": batch.returns[counted],
        "critic/values": batch.values[counted],
        "response_length": batch.lengths,
        "response_length_non_aborted": batch.lengths[answered],
        "prompt_length": batch.prompt_lengths,
    }
    singles = {
        "critic/vf_explained_var": 1 - unexplained,
        "response/aborted_ratio": 1 - answered.mean(),
        "response_length/clip_ratio": (batch.lengths == WIDTH).mean(),
        "prompt_length/clip_ratio": (batch.prompt_lengths == PROMPT_WIDTH).mean(),
        "training/rollout_probs_diff_max": np.abs(now - sampled).max(),
        "training/rollout_probs_diff_mean": np.abs(now - sampled).mean(),
        "training/rollout_actor_probs_pearson_corr": np.corrcoef(now, sampled)[0, 1],
    }
    compare(measure, found, summaries(spreads) | singles)


@asks("gap without tokens", {"": AlgorithmCase(since="0.8.0")})
def test_batch_whose_tokens_are_all_rejected_has_no_gap_to_the_rollout(found):
    """The step goes on, and says that the gap is not valid."""
    assert found["training/rollout_probs_diff_valid"] == 0


@asks("timings", {"": AlgorithmCase()}, {"answered": False})
def test_speed_counts_the_tokens_that_each_stage_handles(case, found, measure):
    """Generation counts the responses, and training the prompts too. Throughput is for one device."""
    responses = case.batch.lengths.sum()
    whole = responses + case.batch.prompt_lengths.sum()
    by_token = {"timing_per_token_ms/gen": 3e3 / responses, "timing_per_token_ms/update_actor": 5e3 / whole}
    compare(measure, found, by_token | {"perf/throughput": whole / 10 / 2})


@asks("timings", {"": AlgorithmCase(since="0.9.0")}, {"aborted": True})
def test_speed_is_reported_where_every_response_is_empty(case, found, measure):
    """Nothing divides by their number of tokens."""
    compare(measure, found, {"timing_per_token_ms/update_actor": 5e3 / case.batch.prompt_lengths.sum()})


@asks("policy loss", {"": POLICY_LOSSES["token-mean"]}, {"whole": False})
def test_actor_reports_how_much_it_clips(case, found, measure):
    """The shares of clipped tokens, the approximate KL, the entropy and the KL term of one micro-batch."""
    batch, options = case.batch, case.values
    log_ratio, advantages = (batch.log_probs - batch.old)[batch.counted], batch.advantages[batch.counted]
    too_high = (advantages > 0) & (np.exp(log_ratio) > 1 + options.clip_ratio_high)
    too_low = (advantages < 0) & (np.exp(log_ratio) < 1 - options.clip_ratio_low)
    expected = {
        "actor/pg_clipfrac": (too_high | too_low).mean(),
        "actor/pg_clipfrac_lower": ((advantages < 0) & (np.exp(log_ratio) > options.clip_ratio_c)).mean(),
        "actor/ppo_kl": -log_ratio.mean(),
        "actor/entropy_loss": batch.entropy[batch.counted].mean(),
        "kl_loss": kl_estimate("k3", batch.log_probs - batch.reference)[batch.counted].mean(),
    }
    assert too_high.any() and too_low.any() and expected["actor/pg_clipfrac_lower"], "the batch must reach each clip"
    compare(measure, found, expected)


@asks("value loss", {"": VALUE_LOSSES["token-mean"]}, {"whole": False})
def test_critic_reports_how_much_it_clips(case, found, measure):
    """The share of clipped values, and their mean, in one micro-batch."""
    batch = case.batch
    free, clipped = losses.value_errors(batch.values, batch, case.values)
    expected = {
        "critic/vf_clipfrac": (clipped > free + 1e-12)[batch.counted].mean(),
        "critic/vpred_mean": batch.values[batch.counted].mean(),
    }
    compare(measure, found, expected)


@asks("expert load", {"": AlgorithmCase(since="0.9.0")}, PLACES)
def test_load_of_the_experts_counts_only_routed_tokens(case, found, measure):
    """A response's last token never goes through the model, and neither a prompt nor a tool's output counts."""
    batch = case.batch
    routed = batch.routes[batch.counted & (np.arange(WIDTH) < batch.lengths[:, None] - 1)]
    for layer in range(routed.shape[1]):
        excess = np.array([(routed[:, layer] == expert).mean() * EXPERTS - 1 for expert in range(EXPERTS)])
        expected = {"max": excess.max(), "min": excess.min(), "avg": np.abs(excess).mean()}
        compare(measure, found, {f"rollout/moe/{kind}_vio/layer_{layer}": each for kind, each in expected.items()})
