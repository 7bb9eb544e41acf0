"""A stand-in for MindSpeed: the names that verl imports, and none of MindSpeed's kernels. See docs/stacks.md."""

__version__ = "0+simulated"
