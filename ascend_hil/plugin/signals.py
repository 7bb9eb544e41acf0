"""SIGTERM and a closed terminal end a run as Ctrl-C does: with a true record, and nothing left behind."""

import os
import signal
from typing import NoReturn


def interrupt_on_signals() -> None:
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:  # under nohup, SIGHUP stays ignored
            signal.signal(number, _interrupt)


def _interrupt(number: int, _frame: object) -> NoReturn:
    for repeated in (signal.SIGTERM, signal.SIGHUP):  # a closing terminal and its shell each send one
        signal.signal(repeated, signal.SIG_IGN)
    if number == signal.SIGHUP:
        nowhere = os.open(os.devnull, os.O_WRONLY)
        for descriptor in (1, 2):
            os.dup2(nowhere, descriptor)
    raise KeyboardInterrupt(signal.Signals(number).name)
