"""Rank programs for blamed.py."""

import os
import signal
import socket
import tempfile
from multiprocessing import shared_memory
from pathlib import Path

import torch
import torch_npu
import verl


def misspell_a_name(rank):
    return rnak  # noqa: F821


def misspell_an_attribute(rank):
    return rank.indx


def misspell_a_function(rank):
    return torch.zeroes(1)


def take_too_many_arguments(rank, more):
    return more


def use_what_is_not_modelled(rank):
    torch.npu.Event(interprocess=True)


def use_a_dtype_that_the_cpu_lacks(rank):
    torch.ones(2, dtype=torch.uint16, device="npu").neg()


def call_a_missing_operator(rank):
    verl.call(torch_npu, "npu_quant_matmul")


def fill_the_disk(rank):
    Path("/dev/full").write_text("more")


def kill_the_supervisor(rank):
    os.kill(os.getppid(), signal.SIGKILL)


def pass_a_host_tensor(rank):
    torch_npu.npu_swiglu(torch.ones(2, 2))


def trip_over_a_wrong_value(rank):
    return verl.nothing().shape


def assert_about_the_subject(rank):
    assert verl.nothing() == 1


def reach_a_mistake_of_the_subject(rank):
    verl.misspelt()


def call_a_renamed_function(rank):
    verl.renamed()


def listen_in_the_temporary_folder(rank):
    for folder in (rank.folder, tempfile.gettempdir()):
        socket.socket(socket.AF_UNIX).bind(f"{folder}/{'s' * 40}")


def overflow_shared_memory(rank):
    segment = shared_memory.SharedMemory(create=True, size=8 << 20)
    segment.buf[:] = bytes(segment.size)
