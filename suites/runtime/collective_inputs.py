"""What the two ranks put into each collective, and what each must get out, in plain Python."""

import operator
from collections.abc import Callable

# Small enough that every sum, product and mean is exact in every dtype, int8 and bfloat16 included.
ROWS = ([1, 6, 3, 8], [5, 2, 7, 4])
FIRST, SECOND = ROWS

REDUCTIONS: dict[str, Callable[[int, int], float]] = {
    "SUM": operator.add,
    "MAX": max,
    "MIN": min,
    "PRODUCT": operator.mul,
    "BAND": operator.and_,
    "BOR": operator.or_,
    "BXOR": operator.xor,
    "AVG": lambda first, second: (first + second) / 2,
}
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
# The parts of `scatter_transposed`: in the order of their memory, and of their elements.
AS_STORED = [SECOND, SECOND[::-1]]
_TRANSPOSED = [[*row[0::2], *row[1::2]] for row in AS_STORED]


def expected(collective: str, dtype: str, reduction: str) -> list[list[float]]:
    if collective == "scatter_transposed":
        return [list(row) for row in _TRANSPOSED]
    if not reduction:
        return [list(row) for row in MOVES[collective]]
    whole = list(map(REDUCTIONS[reduction], FIRST, SECOND))
    whole = list(map(bool, whole)) if dtype == "bool" else whole
    whole = whole[::2] if collective == "all_reduce_strided" else whole
    return [whole[:2], whole[2:]] if collective.startswith("reduce_scatter") else [whole, whole]
