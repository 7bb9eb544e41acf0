"""The live guard without its check of each sync's bytes, which only vLLM can answer. verl loads this by name."""

from ascend_hil.integrity.guard import Guard
from ascend_hil.integrity.observer import observe

observe(Guard())
