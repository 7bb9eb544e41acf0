"""Traces the checks, and keeps the map that `ascend-hil review` chooses from."""
