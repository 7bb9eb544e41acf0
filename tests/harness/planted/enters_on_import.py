"""Runs the test's own code as it is imported, which enters the device's runtime."""

import os

import torch
import torch_npu

from .programs import opened_and_leased as opened_and_leased

exec(os.environ.get("PLANTED_IN_A_FAMILY", ""), {"torch": torch, "torch_npu": torch_npu})
