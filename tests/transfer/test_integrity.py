import json
import pickle
import subprocess
import sys

import pytest
import torch
import xxhash
from hypothesis import given, settings
from hypothesis import strategies as st

from ascend_hil.errors import HilError
from ascend_hil.integrity import (
    Exact,
    Look,
    Seeded,
    WeightsDiffer,
    assert_intact,
    compare,
    digest,
    fingerprinting,
    fingerprints,
    sources,
    verify,
)

quick = settings(max_examples=60)


def weight(seed, dtype="bfloat16", shape=(64, 32)):
    return Seeded(dtype, shape, seed).tensor()


def raw(tensor):
    return tensor.view(-1).view(torch.uint8)


def only(expected, received, **options):
    (finding,) = verify({"w": expected}, {"w": received}, **options)
    return finding


@quick
@given(st.lists(st.integers(0, 6), max_size=4), st.sampled_from(["uint8", "bfloat16", "float32", "int64"]), st.data())
def test_digest_is_xxh3_of_the_row_major_bytes_whatever_the_layout_and_block(shape, dtype, data):
    order = data.draw(st.permutations(range(len(shape))))
    steps = tuple(slice(data.draw(st.integers(0, 1)), None, data.draw(st.integers(1, 2))) for _ in shape)
    view = weight("layout", dtype, tuple(shape)).permute(order)[steps]
    as_integers = view.view(torch.int16) if dtype == "bfloat16" else view
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sources, "BLOCK_BYTES", data.draw(st.sampled_from([8, 24, 1024])))
        assert digest(view) == xxhash.xxh3_128_hexdigest(as_integers.numpy().tobytes())


@quick
@given(st.integers(0, 100), st.integers(0, 100))
def test_any_part_of_a_seeded_weight_is_that_part_of_the_whole(start, length):
    seeded = Seeded("uint8", (200,), "parts")
    assert seeded.read(start, start + length).tobytes() == seeded.read(0, 200).tobytes()[start : start + length]


@quick
@given(st.integers(0, 4095), st.integers(0, 7))
def test_any_flipped_bit_is_found_at_its_byte(byte, bit):
    damaged = weight("flip")
    raw(damaged)[byte] ^= 1 << bit
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sources, "BLOCK_BYTES", 1024)
        finding = only(weight("flip"), damaged)
    assert (finding.look, finding.first_bad_byte) == (Look.OVERWRITTEN, byte)
    assert finding.detail.startswith("1 of 4096 bytes differ")


@pytest.mark.parametrize(
    "tensor",
    [
        torch.tensor([True, False]),
        torch.tensor([1 + 2j, 3j], dtype=torch.complex128).conj(),
        torch.nn.Parameter(torch.ones(3)),
        torch.arange(3.0).expand(2, 3),
    ],
    ids=["bool", "conjugate", "parameter", "expanded"],
)
def test_digest_takes_other_kinds_of_tensor(tensor):
    assert digest(tensor) == xxhash.xxh3_128_hexdigest(tensor.detach().resolve_conj().numpy().tobytes())


def test_equal_values_with_other_bits_differ():
    assert only(torch.tensor([0.0]), torch.tensor([-0.0])).look is Look.OVERWRITTEN
    assert verify({"w": torch.tensor([torch.nan])}, {"w": torch.tensor([torch.nan])}) == []


def test_a_finding_names_tensor_rank_round_and_byte():
    damaged = weight("a")
    raw(damaged)[8:12] = torch.tensor([0xAB, 0xDC, 0xEF, 0x88])
    text = str(only(Seeded("bfloat16", (64, 32), "a"), damaged, rank=1, round=2))
    assert text.startswith("rank 1, round 2: w is overwritten from byte 8: 4 of 4096 bytes differ; found AB DC EF 88")


def test_stale_bytes_are_named_in_whole_or_in_part():
    old, partly = weight("old"), weight("new")
    raw(partly)[1000:] = raw(old)[1000:]
    assert only(weight("new"), old, earlier={"w": old}).look is Look.STALE
    finding = only(weight("new"), partly, earlier={"w": old})
    assert (finding.look, finding.first_bad_byte) == (Look.STALE, 1000)


def test_shifted_bytes_are_traced_to_their_place():
    (finding,) = verify({"a": weight("a"), "b": weight("b")}, {"a": weight("b"), "b": weight("b")})
    assert (finding.name, finding.look, finding.detail) == ("a", Look.SHIFTED, "it holds the bytes of b")
    finding = only(weight("a"), weight("a").roll(-3))
    assert (finding.look, finding.detail.partition(";")[0]) == (Look.SHIFTED, "these bytes belong at 6")


def test_a_cast_is_named_even_when_the_dtype_came_back():
    exact = torch.linspace(0.1, 7, 50)
    assert only(exact, exact.bfloat16()).detail == "float32 became bfloat16"
    finding = only(exact, exact.half().float())
    assert (finding.look, finding.detail.partition(";")[0]) == (Look.CAST, "it was rounded to float16")


def test_zeros_are_not_taken_for_a_cast_or_a_shift():
    assert only(torch.arange(64.0), torch.zeros(64)).look is Look.OVERWRITTEN


@pytest.mark.parametrize(
    ("received", "found"),
    [
        ("abc", []),
        ("ac", [("b", Look.MISSING)]),
        ("abcd", [("d", Look.UNEXPECTED)]),
        ("abbc", [("b", Look.UNEXPECTED)]),
        ("acb", [("c", Look.REORDERED)]),
        ("", [(name, Look.MISSING) for name in "abc"]),
    ],
)
def test_names_and_their_order_count(received, found):
    findings = verify(((name, weight(name)) for name in "abc"), ((name, weight(name)) for name in received))
    assert [(finding.name, finding.look) for finding in findings] == found


def test_order_can_be_left_out_but_shape_cannot():
    a, b = weight("a"), weight("b")
    assert verify({"a": a, "b": b}, {"b": b, "a": a}, ordered=False) == []
    assert only(a, a.view(32, 64)).look is Look.RESHAPED


def test_fingerprints_survive_json():
    sent, old = (json.loads(json.dumps(fingerprints({"w": weight(seed)}))) for seed in ("new", "old"))
    assert compare(sent, fingerprints({"w": weight("new")})) == []
    assert [finding.look for finding in compare(sent, old, earlier=old)] == [Look.STALE]


def test_a_long_list_of_findings_is_cut_and_survives_pickle():
    assert_intact([])
    with pytest.raises(WeightsDiffer) as raised:
        assert_intact(verify({f"w{index}": weight("a") for index in range(20)}, {}))
    lines = str(pickle.loads(pickle.dumps(raised.value))).splitlines()
    assert (lines[0], lines[1], lines[-1]) == ("20 bad weights (missing)", "w0 is missing", "and 8 more")


@pytest.mark.parametrize("value", [[1.0], torch.empty(2, device="meta"), torch.eye(2).to_sparse()], ids=type)
def test_what_has_no_bytes_is_refused(value):
    with pytest.raises(HilError, match="Give a"):
        digest(value)


def test_a_bad_recipe_is_refused():
    with pytest.raises(HilError, match="Give 4"):
        Exact("float32", (1,), b"abc")
    with pytest.raises(HilError, match="cannot generate 'bf16'"):
        digest(Seeded("bf16", (1,), "a"))


def test_payloads_and_the_reference_need_neither_torch_nor_pytest():
    script = """
import sys
sys.modules.update(torch=None, pytest=None)
from suites.transfer.deliveries import EnginePlan
from suites.transfer.payloads import PAYLOADS
payload = PAYLOADS["several-rounds"]
print(*{finding.look for finding in payload.faults_in(payload.expected(1), rank=1, round=2)})
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "stale\n"


def test_nothing_compared_is_never_intact():
    drained = iter([("w", weight("a"))])
    list(drained)
    for findings in (compare(fingerprints(drained), fingerprints(drained)), verify(drained, {})):
        with pytest.raises(WeightsDiffer, match="no weight was compared"):
            assert_intact(findings)
    assert compare([], [], allow_empty=True) == verify({}, {}, allow_empty=True) == []


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "int64"])
def test_a_cast_is_told_from_other_values_of_that_dtype(dtype):
    sent = weight("cast", dtype)
    assert only(sent, sent.bfloat16()).cast_to == "bfloat16"
    assert only(sent, torch.zeros_like(sent, dtype=torch.bfloat16)).cast_to is None


def test_a_tied_head_may_be_listed_on_one_side_alone():
    table = weight("table")
    sent, loaded = {"embed.weight": table, "lm_head.weight": table}, {"embed.weight": table.clone()}
    assert compare(fingerprints(sent), fingerprints(loaded)) == verify(loaded, sent) == []
    assert [finding.look for finding in verify(sent, loaded, tied=())] == [Look.MISSING]


def test_an_untied_head_is_missed():
    sent = {"embed.weight": weight("table"), "lm_head.weight": weight("head")}
    [finding] = verify(sent, {"embed.weight": weight("table")})
    assert (finding.name, finding.look) == ("lm_head.weight", Look.MISSING)


@quick
@given(st.sampled_from([8, 24, 1024]), st.sampled_from([torch.bfloat16, "float16"]))
def test_a_declared_cast_is_expected_to_the_bit(block_bytes, dtype):
    sent = {"w": torch.linspace(-3, 3, 35).view(5, 7).T, "steps": torch.arange(3)}
    loaded = sent | {"w": sent["w"].to(getattr(torch, str(dtype).removeprefix("torch.")))}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sources, "BLOCK_BYTES", block_bytes)
        assert fingerprints(sent, dtype=dtype) == fingerprints(loaded) != fingerprints(sent)
        loaded["w"][2, 2] *= 1.01
        assert [finding.name for finding in verify(sent, loaded, dtype=dtype)] == ["w"]


def test_a_stream_is_fingerprinted_as_it_passes():
    weights, seen = [("a", weight("a")), ("b", weight("b"))], []
    stream = fingerprinting(iter(weights), seen)
    assert next(stream) is weights[0]
    assert seen == fingerprints(weights[:1])
    assert [name for name, _ in stream] == ["b"]
    assert seen == fingerprints(weights)
