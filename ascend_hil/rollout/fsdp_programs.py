"""The same programs, with verl's FSDP engine imported once before ranks are forked."""

from ascend_hil.rollout.programs import load_fresh, serve, sleep_and_wake, update
from ascend_hil.subjects.verl_adapter.training import import_ahead

__all__ = ["load_fresh", "serve", "sleep_and_wake", "update"]

import_ahead()
