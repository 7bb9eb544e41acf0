"""A toy's tokenizer means the same under whichever class transformers chooses for the model's type."""

import json

import pytest
from tokenizers import Tokenizer, decoders, pre_tokenizers

from ascend_hil.models.published import published
from ascend_hil.rollout import tokenizer


@pytest.mark.parametrize("imposed", [False, True])
def test_each_token_is_its_character_also_under_a_byte_level_class(tmp_path, imposed):
    tokenizer.write(tmp_path, published("Qwen2.5-7B").config)
    loaded = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    if imposed:
        loaded.pre_tokenizer, loaded.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    assert loaded.encode("<|im_start|>user\n1 + 2").ids == [1, *b"user\n1 + 2"]
    assert loaded.decode(list(range(3, tokenizer.SIZE))) == "".join(map(chr, range(3, tokenizer.SIZE)))
    assert json.loads((tmp_path / "tokenizer_config.json").read_text())["unk_token"] is None  # or one is added
