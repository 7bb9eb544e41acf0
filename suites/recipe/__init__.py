"""Shrinks a job of the user's, runs it against the oracle, and explains a failure. `ascend-hil recipe` starts it."""
