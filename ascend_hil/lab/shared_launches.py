"""Results of launches that serve several checks."""

from collections import OrderedDict
from collections.abc import Callable

from ascend_hil.ranks.wire import LaunchResult

_BYTES_KEPT = 256 << 20


class SharedLaunches:
    """Keeps the most recently used."""

    def __init__(self) -> None:
        self._results: OrderedDict[str, LaunchResult] = OrderedDict()

    def result(self, key: str, launch: Callable[[], LaunchResult]) -> LaunchResult:
        if key not in self._results:
            self._results[key] = launch()
            while len(self._results) > 1 and sum(map(_size, self._results.values())) > _BYTES_KEPT:
                self._results.popitem(last=False)
        self._results.move_to_end(key)
        return self._results[key]


def _size(result: LaunchResult) -> int:
    return sum(len(rank.value or b"") + len(rank.output) for rank in result.ranks)
