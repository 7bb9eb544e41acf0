"""How much of each parameter a loader writes. A fused parameter counts as loaded by name once any one part has come."""

import bisect
import contextlib
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ascend_hil.integrity.findings import Finding, MismatchKind

# vLLM counts copies in the same way when it reloads a layer. It fills the padding of a vocabulary with zeros.
_WRITES = (torch.ops.aten.copy_.default, torch.ops.aten.fill_.Scalar, torch.ops.aten.zero_.default)


class ParameterWrites(TorchDispatchMode):
    """Goes by addresses, so it needs to know neither the model's layout nor its loader's names."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self._model = model
        self._spans: list[tuple[int, int, str]] = []  # the first address, the end and the name of each parameter
        self._written: dict[str, set[tuple[int, int]]] = defaultdict(set)  # the offset and elements of each part

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        self._spans = self._current_spans()
        with self:
            yield
        for _, _, name in set(self._current_spans()) - set(self._spans):  # the loader gave it a whole new tensor
            self._written[name].add((0, self._model.get_parameter(name).numel()))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _WRITES:
            self._note(args[0])
        return func(*args, **(kwargs or {}))

    def _note(self, view: torch.Tensor) -> None:
        address = view.data_ptr()
        after = bisect.bisect_right(self._spans, address, key=lambda span: span[0])
        if after and address < self._spans[after - 1][1]:
            start, _, name = self._spans[after - 1]
            self._written[name].add((address - start, view.numel()))

    def _current_spans(self) -> list[tuple[int, int, str]]:
        parameters = ((name, each) for name, each in self._model.named_parameters() if each.numel())
        return sorted((each.data_ptr(), each.data_ptr() + each.nbytes, name) for name, each in parameters)

    def findings(self) -> Iterator[Finding]:
        for name, parameter in self._model.named_parameters():
            written = sum(elements for _, elements in self._written[name])
            if written < parameter.numel():
                detail = f"the loader wrote {written} of its {parameter.numel()} elements"
                yield Finding(name, MismatchKind.STALE, detail)
