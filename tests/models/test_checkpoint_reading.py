import codecs
import json
import math

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ascend_hil.errors import HilError, Unmet
from ascend_hil.models.checkpoint import ModelChoice, read_checkpoint, refuse_too_big
from ascend_hil.models.published import published
from ascend_hil.models.tiny import DENSE, MOE, TinyModel
from ascend_hil.node.model import Device
from ascend_hil.subjects.packages import locate

ONE_LAYER = TinyModel(tied=True, layers=1)
LAYER = "model.language_model.layers.0.weight"


TRANSFORMERS = locate("transformers", [])


def devices(count, gib):
    return [Device(n, 0, n, n, "910B3", "OK", 0, gib and gib * 1024) for n in range(count)]


def write_sparse(file, shapes):
    """A safetensors file of any size that takes no disk."""
    header, end = {}, 0
    for name, shape in shapes.items():
        start, end = end, end + 2 * math.prod(shape)
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    with file.open("wb") as stream:
        stream.write(len(text).to_bytes(8, "little") + text)
        stream.truncate(8 + len(text) + end)


@pytest.fixture
def folder(tmp_path):
    return ONE_LAYER.folder(tmp_path)


def with_config(folder, **changes):
    (folder / "config.json").write_text(json.dumps(ONE_LAYER.config | changes))
    return folder


@pytest.mark.parametrize("tiny", [DENSE, MOE])
def test_shapes_and_config_come_from_the_headers(tiny, tmp_path):
    checkpoint = read_checkpoint(tiny.folder(tmp_path))
    assert (checkpoint.shapes, checkpoint.config) == (tiny.shapes, tiny.config)


def test_shards_are_added_up_without_what_is_not_trained(folder):
    (folder / "model.safetensors").unlink()
    write_sparse(folder / "a.safetensors", {LAYER: (3, 5), "lm_head.weight": (9, 9)})
    write_sparse(folder / "b.safetensors", {"model.visual.x": (7,), "mtp.fc.weight": (100,)})
    index = {"weight_map": {LAYER: "a.safetensors", "model.visual.x": "b.safetensors"}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    assert read_checkpoint(folder).parameters == 22
    (folder / "b.safetensors").unlink()
    with pytest.raises(HilError, match=r"cannot read .*b\.safetensors"):
        read_checkpoint(folder)


@pytest.mark.parametrize(("name", "kept"), [("Qwen3-30B-A3B", 2), ("DeepSeek-V3", 4), ("Qwen3-VL-8B", 3)])
def test_checkpoint_is_cut_to_its_first_layers_of_each_kind(tmp_path, name, kept):
    info = published(name)
    tensors = [
        f"model.layers.{n}.{'experts' if n >= info.dense_layers else 'mlp'}" for n in range(info.layers + info.mtp)
    ]
    write_sparse(tmp_path / "model.safetensors", dict.fromkeys([*tensors, "model.embed_tokens.weight"], (2,)))
    (tmp_path / "config.json").write_text(json.dumps(info.config))
    (tmp_path / "modeling_own.py").write_text("raise SystemExit")
    checkpoint = read_checkpoint(tmp_path)
    cut = checkpoint.folder(tmp_path)
    listed = json.loads((cut / "model.safetensors.index.json").read_text())["weight_map"]
    assert list(listed) == [*tensors[:kept], "model.embed_tokens.weight"] == list(checkpoint.shapes)
    assert {(cut / file).resolve() for file in listed.values()} == {tmp_path / "model.safetensors"}
    assert (checkpoint.info.layers, checkpoint.info.mtp, checkpoint.info.brings_code) == (kept, False, False)
    assert len(list(cut.iterdir())) == 3 and checkpoint.in_stages(4).layers == 4


def test_new_weights_make_a_new_cache_key(folder):
    before = repr(read_checkpoint(folder))
    write_sparse(folder / "model.safetensors", DENSE.shapes)
    assert repr(read_checkpoint(folder)) != before


@pytest.mark.parametrize("name", ["absent", "config.json"])
def test_what_is_no_folder_is_refused(folder, name):
    with pytest.raises(HilError, match="is not a folder"):
        read_checkpoint(folder / name)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model_type": "mine"}, "has no model of the type 'mine'"),
        ({"model_type": "mine", "auto_map": {"AutoConfig": "own.Config"}}, "needs remote code"),
        ({"quantization_config": {"quant_method": "fp8"}}, "is quantised"),
        ({"text_config": DENSE.config["text_config"]}, r"cannot be cut: it has no tensor named model\.layers\.1"),
    ],
)
def test_config_that_cannot_be_trained_is_refused(folder, changes, cause):
    with pytest.raises(HilError, match=cause):
        read_checkpoint(with_config(folder, **changes), TRANSFORMERS)


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("config.json", None, "has no config.json"),
        ("config.json", lambda old: old[:-9], "is not valid JSON"),
        ("config.json", lambda old: b"[]", "holds no JSON object"),
        ("config.json", lambda old: codecs.BOM_UTF8 + old, "transformers cannot read it"),
        ("model.safetensors", None, "has neither model.safetensors nor"),
        ("model.safetensors", lambda old: old[:-1], "is cut short"),
        ("model.safetensors", lambda old: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    ],
)
def test_damaged_file_is_named(folder, name, damage, cause):
    old = (folder / name).read_bytes()
    (folder / name).unlink()
    if damage:
        (folder / name).write_bytes(damage(old))
    with pytest.raises(HilError, match=cause):
        read_checkpoint(folder)


KEYS = st.sampled_from([LAYER, "shape", "data_offsets"])
JSON = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(max_size=2),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner),
)


@settings(suppress_health_check=list(HealthCheck))
@given(header=JSON | st.fixed_dictionaries({LAYER: st.fixed_dictionaries({"shape": JSON, "data_offsets": JSON})}))
def test_any_header_is_read_or_refused_in_words(folder, header):
    text = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(len(text).to_bytes(8, "little") + text)
    try:
        assert LAYER in read_checkpoint(folder).shapes
    except HilError as error:
        assert str(folder) in error.cause


def test_model_too_big_for_every_check_is_refused(folder):
    write_sparse(folder / "model.safetensors", {LAYER: (27, 10**9)})
    with pytest.raises(HilError, match="too big for 4 devices: its 27 billion parameters need 201 GiB on each"):
        refuse_too_big(read_checkpoint(folder), devices(8, 64))


def test_model_too_big_for_the_reference_is_refused(folder):
    write_sparse(folder / "model.safetensors", {LAYER: (4000, 10**9)})
    with pytest.raises(HilError, match="too big for this host"):
        refuse_too_big(read_checkpoint(folder), devices(8, None))


def test_only_checks_on_too_few_devices_are_skipped(folder):
    write_sparse(folder / "model.safetensors", {LAYER: (10**8,)})
    checkpoint = read_checkpoint(folder)
    assert ModelChoice(checkpoint, devices(8, 1), ranks=4).choose(DENSE) is checkpoint
    with pytest.raises(Unmet, match="too big for 2 devices"):
        ModelChoice(checkpoint, devices(8, 1), ranks=2).choose(DENSE)
