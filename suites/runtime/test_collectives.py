"""HCCL on two devices. A case is (collective, dtype, reduction), and collective_cases.py runs it.

Sources: Ascend/pytorch, torch_npu/csrc/distributed/ProcessGroupHCCL.cpp; hicann/hccl, docs/zh/api_ref.
"""

import operator

import pytest

from ascend_hil.checks import RankModule, expect
from ascend_hil.lab.batches import outcomes_of

programs = RankModule("suites.runtime.programs")
pytestmark = pytest.mark.devices(2)
jobs_rely_on_it = pytest.mark.explains(
    "runtime/test_collectives.py*",
    "fsdp/*",
    "megatron/*",
    "transfer/*hccl*",
    "transfer/test_loop.py*",
    "transfer/test_slime_sync.py*",
    "cluster/test_3_jobs.py*",
    devices=2,
)

# What the two ranks put in. Every sum, product and mean of them is exact in every dtype, even int8 and bfloat16.
ROWS = ([1, 6, 3, 8], [5, 2, 7, 4])
FIRST, SECOND = ROWS

REDUCTIONS = {
    "SUM": operator.add,
    "MAX": max,
    "MIN": min,
    "PRODUCT": operator.mul,
    "BAND": operator.and_,
    "BOR": operator.or_,
    "BXOR": operator.xor,
    "AVG": lambda first, second: (first + second) / 2,
}
# What each rank must get out.
MOVES = {
    "broadcast": [SECOND, SECOND],
    "all_gather": [FIRST + SECOND, FIRST + SECOND],
    "all_gather_into_tensor": [FIRST + SECOND, FIRST + SECOND],
    "all_gather_object": [FIRST + SECOND, FIRST + SECOND],
    "gather": [[0] * 8, FIRST + SECOND],
    "scatter": [SECOND[:2], SECOND[2:]],
    "all_to_all": [FIRST[:2] + SECOND[:2], FIRST[2:] + SECOND[2:]],
    "all_to_all_uneven": [FIRST[:1] + SECOND[:1], FIRST[1:] + SECOND[1:]],
    "exchange": [SECOND, FIRST],
    "send": [SECOND, SECOND],
}
# The parts of `scatter_transposed`, in the order of their memory.
AS_STORED = [SECOND, SECOND[::-1]]

# A row for each generation, so that a new one must give its own.
HAS_PRODUCT = {"a2": True, "a3": True, "a5": False}
MAY_REDUCE_FLOAT64 = {"a2": False, "a3": False, "a5": True}  # torch_npu's main branch allows it

FLOATS = ["float32", "bfloat16", "float16"]
NUMBERS = [*FLOATS, "int8", "int16", "int32", "int64"]

REDUCED = {
    collective: [(collective, dtype, reduction) for dtype in NUMBERS for reduction in ("SUM", "MAX", "MIN")]
    + [(collective, dtype, "AVG") for dtype in FLOATS]
    for collective in ("all_reduce", "all_reduce_async", "reduce", "reduce_scatter", "reduce_scatter_tensor")
}
WIDENED = [("all_reduce", "uint8", "SUM"), ("all_reduce", "bool", "SUM")]
PRODUCTS = [("all_reduce", dtype, "PRODUCT") for dtype in ("float32", "float16", "int32", "int64")]
MOVED = {collective: [(collective, dtype, "") for dtype in [*NUMBERS, "uint8"]] for collective in MOVES}
MOVED["broadcast"].append(("broadcast", "float64", ""))
STRIDED = ("scatter_transposed", "float32", "")

# torch_npu raises these on every rank before HCCL is called, so the group survives them.
REFUSED = {
    "float64": (("all_reduce", "float64", "SUM"), "HCCL allreduce: Unsupported data type at::kDouble"),
    "uint8_scattered": (("reduce_scatter_tensor", "uint8", "SUM"), "Unsupported data type at::kByte"),
    "bitwise_and": (("all_reduce", "int32", "BAND"), "Cannot use ReduceOp.BAND with HCCL"),
    "bitwise_or": (("all_reduce", "int32", "BOR"), "Cannot use ReduceOp.BOR with HCCL"),
    "bitwise_xor": (("all_reduce", "int32", "BXOR"), "Cannot use ReduceOp.BXOR with HCCL"),
    "strided": (("all_reduce_strided", "float32", "SUM"), "Tensors must be contiguous"),
    "host_tensor": (("all_reduce_on_host", "float32", "SUM"), "No backend type associated with device type cpu"),
}
# The documents rule these out on some chips, and do not say how they fail. Each gets a launch of its own.
DOUBTFUL = {
    "bfloat16_product": ("all_reduce", "bfloat16", "PRODUCT"),
    "float32_product": ("all_reduce", "float32", "PRODUCT"),
    "integer_average": ("all_reduce", "int64", "AVG"),
    "float8_broadcast": ("broadcast", "float8_e4m3fn", ""),
}


@pytest.fixture
def outcomes(ranks, generation):
    """For each case, the outcome on both ranks."""
    cases = [case for table in (REDUCED, MOVED) for group in table.values() for case in group] + [*WIDENED, STRIDED]
    cases += (PRODUCTS if HAS_PRODUCT[generation] else []) + [case for case, _ in REFUSED.values()]
    first, second = outcomes_of(ranks, programs.collectives, ROWS, cases, count=2)
    return {case: (first[case], second[case]) for case in cases}


def expected(collective, dtype, reduction):
    if collective == "scatter_transposed":
        return [[*row[0::2], *row[1::2]] for row in AS_STORED]
    if not reduction:
        return MOVES[collective]
    whole = list(map(REDUCTIONS[reduction], FIRST, SECOND))
    if dtype == "bool":
        whole = list(map(bool, whole))
    if collective == "all_reduce_strided":
        whole = whole[::2]
    return [whole[:2], whole[2:]] if collective.startswith("reduce_scatter") else [whole, whole]


def assert_exact(outcomes, cases):
    __tracebackhide__ = True
    for case in cases:
        for each in outcomes[case]:
            each.require_judged()
    actual = {case: [each.error or each.value for each in outcomes[case]] for case in cases}
    wrong = [f"{case}: got {got}, expected {expected(*case)}" for case, got in actual.items() if got != expected(*case)]
    assert not wrong, "\n".join(wrong)


@pytest.mark.level("quick")
@pytest.mark.parametrize("collective", REDUCED)
@jobs_rely_on_it
def test_a_reduction_is_exact_in_every_dtype(outcomes, collective):
    """Sum, maximum and minimum work on integers and floats, and so does the average of floats."""
    assert_exact(outcomes, REDUCED[collective])


def test_all_reduce_takes_bool_and_uint8(outcomes):
    """HCCL has no such reductions, so torch_npu widens them and casts the result back."""
    assert_exact(outcomes, WIDENED)


@pytest.mark.a2
@pytest.mark.a3
def test_all_reduce_multiplies(outcomes):
    """A2 and A3 have a product, except of int16 and bfloat16."""
    assert_exact(outcomes, PRODUCTS)


@pytest.mark.parametrize("collective", MOVED)
@jobs_rely_on_it
def test_data_reaches_the_right_rank_in_every_dtype(outcomes, collective):
    """Each rank ends with exactly the elements that the collective assigns to it."""
    assert_exact(outcomes, MOVED[collective])


def test_a_scatter_of_strided_parts_is_refused_or_exact(outcomes):
    """A transposed weight is such a part, and so is a chunk of columns. Wrong data without an error fails."""
    both = outcomes[STRIDED]
    if not all(each.error and "contiguous" in each.refusal for each in both):
        got = [each.value for each in both]
        message = f"got {got}, expected {expected(*STRIDED)}"
        expect(got == expected(*STRIDED), message, order="as stored" if got == AS_STORED else "another")


@pytest.mark.parametrize("name", REFUSED)
def test_hccl_refuses_what_it_cannot_do(outcomes, generation, measure, name):
    """Code that relies on these works on gloo or NCCL, and fails here. A node that takes one must get it right."""
    case, words = REFUSED[name]
    if name == "float64" and MAY_REDUCE_FLOAT64[generation] and not outcomes[case][0].error:
        measure.observe("float64 all_reduce", "accepted")
        assert_exact(outcomes, [case])
        return
    refused = [outcome.is_refused_as_simulated(measure, name, words) for outcome in outcomes[case]]
    if not all(refused):
        assert_exact(outcomes, [case])


@pytest.mark.level("full")
@pytest.mark.parametrize("case", DOUBTFUL.values(), ids=DOUBTFUL)
def test_a_doubtful_call_is_refused_or_exact(ranks, measure, case):
    """Which of the two is recorded. A wrong result without an error fails."""
    both = [outcomes[case] for outcomes in outcomes_of(ranks, programs.collectives, ROWS, [case], count=2)]
    measure.observe(" ".join(case).strip(), both[0])
    if not all(outcome.declined for outcome in both):
        assert_exact({case: both}, [case])
