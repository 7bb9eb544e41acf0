"""The run record, `run.json`: the one source for the terminal summary, the pages and the gate."""
