"""The library of ATB's operators."""


def _register_atb_extensions() -> None:
    """Those that are modelled are in torch_npu from the start."""
