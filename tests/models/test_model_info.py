import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ascend_hil.errors import HilError
from ascend_hil.models.info import ModelInfo, text_of, with_text
from ascend_hil.models.published import named, published, published_models
from ascend_hil.models.shrinking import Scale, narrowed


@pytest.mark.parametrize(
    ("name", "traits"),
    [
        ("Qwen3.5-35B-A3B", "experts shared_experts linear_attention vision mtp"),
        ("Qwen3-0.6B", "tied"),
        ("Qwen3-30B-A3B", "experts"),
        ("Qwen3-Next-80B-A3B", "experts shared_experts linear_attention"),
        ("Qwen2.5-VL-7B", "vision"),
        ("DeepSeek-V3", "experts shared_experts latent_attention scaled_rope mtp brings_code"),
        ("Moonlight-16B-A3B", "experts shared_experts latent_attention brings_code"),
        ("Llama-3.1-8B", "scaled_rope"),
        ("Mistral-7B-v0.1", "window"),
    ],
)
def test_traits_of_published_models(name, traits):
    asked = "tied experts shared_experts linear_attention latent_attention scaled_rope window vision mtp brings_code"
    assert {each for each in asked.split() if getattr(published(name), each)} == set(traits.split())


def test_each_published_name_finds_its_own_model():
    assert [name for name in published_models() if named(name.lower()).name != name] == []


def test_window_that_is_switched_off_is_none():
    config = published("Qwen2.5-7B").config | {"sliding_window": 4096}
    assert [ModelInfo.of(config | {"use_sliding_window": it}).window for it in (False, True)] == [0, 4096]


KEYS = sorted({key for each in published_models().values() for key in text_of(each.config)} - {"model_type"})
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=2),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["type", "rope_type"]), inner),
    max_leaves=4,
)


@given(
    st.sampled_from(list(published_models())),
    st.dictionaries(st.sampled_from([*KEYS, "layer_types"]), VALUES, max_size=2),
)
def test_any_config_is_read_or_refused_in_words(name, changes):
    with contextlib.suppress(HilError):
        info = ModelInfo.of(with_text(published(name).config, changes))
        assert min(info.layers, info.hidden, info.heads, info.kv_heads) >= 1 and info.experts >= 0


def test_toy_keeps_a_soft_cap_and_long_rope_in_effect():
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 64, "long_factor": [2.0] * 64}
    small = narrowed(published("Qwen3-8B").config | {"final_logit_softcapping": 30.0, "rope_parameters": rope}, Scale())
    assert small["final_logit_softcapping"] <= 2
    assert len(small["rope_parameters"]["long_factor"]) == small["head_dim"] // 2


_PLAIN = {"hidden_size": 2560, "num_attention_heads": 32, "num_hidden_layers": 2, "vocab_size": 1000}


def test_toy_rotates_an_even_part_of_each_head():
    small = narrowed(_PLAIN | {"rope_parameters": {"partial_rotary_factor": 0.25}}, Scale())
    assert small["hidden_size"] // small["num_attention_heads"] * 0.25 % 2 == 0


@pytest.mark.parametrize("sizes", [{"mamba_d_ssm": 1024, "mamba_d_head": 8}, {"mamba_d_head": 40}])
def test_heads_of_a_toys_state_space_layer_fill_its_inner_width(sizes):
    small = narrowed(_PLAIN | {"mamba_n_heads": 128, "mamba_expand": 2} | sizes, Scale())
    assert small["mamba_n_heads"] * small["mamba_d_head"] == small.get("mamba_d_ssm", 2 * small["hidden_size"])
