"""Runs npu-smi when it is imported."""

import subprocess

LISTING = subprocess.check_output(["npu-smi", "info"], text=True)


def at_import(rank):
    return LISTING
