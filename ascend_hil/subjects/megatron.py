"""Moved to `ascend_hil.stacks.megatron`."""

from ascend_hil.stacks.megatron import require_megatron

__all__ = ["require_megatron"]
