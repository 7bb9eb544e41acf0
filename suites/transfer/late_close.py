"""Rank programs for two bucketed updates in a row, while libzmq has yet to shut the first one's receiving socket."""

import contextlib
import time
from collections.abc import Iterator

import zmq

from ascend_hil.checks import Rank
from ascend_hil.integrity import assert_intact
from suites.transfer import colocated
from suites.transfer.deliveries import Deliveries, Delivery
from suites.transfer.pacing import Pace
from suites.transfer.payloads import LONG_RUN
from suites.transfer.spies import after_each_call
from suites.transfer.tensors import ReceivingModel, trainer_weights

_TIMEOUT_SECONDS = 2.0  # a thousand reconnect intervals. No event can say that a connection will not come


class SentToClosedSocket(AssertionError):
    """An update began before it had a receiver."""


def send(rank: Rank, one_address: bool) -> Deliveries:
    address = colocated.new_address(rank) if one_address else None
    for number in LONG_RUN.round_numbers:
        _send(Pace(rank, f"update-{number}"), number, address)
    return {LONG_RUN.name: []}


def _send(pace: Pace, number: int, address: str | None) -> None:
    with (
        after_each_call(zmq.Socket, "bind", lambda: pace.post("bound")),
        after_each_call(zmq.Socket, "send", lambda: pace.post("sent")),  # it blocks until some peer is connected
    ):
        colocated.sender(pace, 0, LONG_RUN.bucket_mib, address)(iter(trainer_weights(LONG_RUN, number)))


def receive(rank: Rank, one_address: bool) -> Deliveries:
    with _pause_zmq_reaper():
        first = _receive(rank, 1)
        assert_intact(first.findings)
        if _sent_to_a_closed_socket(Pace(rank, "update-2")):  # the sender hangs, so this rank cannot return a result
            raise SentToClosedSocket(
                "the second update went to the socket that the first had closed, so both sides hang"
            )
    return {LONG_RUN.name: [first, _receive(rank, 2)]}


def _receive(rank: Rank, number: int) -> Delivery:
    model = ReceivingModel()
    colocated.receive(Pace(rank, f"update-{number}"), 0, lambda weights, _: model.load(weights))
    return Delivery(number, LONG_RUN.faults_in(model.state, rank.index, number))


def _sent_to_a_closed_socket(pace: Pace) -> bool:
    """Call this before the update has a receiver."""
    pace.wait("bound")
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while not pace.posted("sent") and time.monotonic() < deadline:
        time.sleep(0.002)
    return pace.posted("sent")


@contextlib.contextmanager
def _pause_zmq_reaper() -> Iterator[None]:
    """`close` only hands a socket to libzmq's reaper thread. Stop that thread, as a busy host may for a while."""
    context = zmq.Context.instance()
    with context.socket(zmq.PAIR) as watched:
        watched.monitor("inproc://reaper", zmq.EVENT_MONITOR_STOPPED)  # the reaper blocks until this event has a reader
    with context.socket(zmq.PAIR) as reader:
        try:
            yield
        finally:
            reader.connect("inproc://reaper")
            reader.recv_multipart()
