"""Rank programs for verl's bucketed transfer: rank 0 sends, and rank 1 receives on the same device."""

import contextlib
import os
import time
import weakref
from collections.abc import AsyncIterator, Callable, Iterator
from pathlib import Path
from typing import Any, Literal
from unittest.mock import patch

import torch
import zmq

from ascend_hil.checks import Rank
from ascend_hil.integrity import assert_intact
from ascend_hil.subjects.verl_adapter import transfer as verl
from suites.transfer import colocated
from suites.transfer.deliveries import BucketedPlan, Deliveries, Delivery
from suites.transfer.pacing import Pace, after_each_call, before_each_call, record_calls
from suites.transfer.payloads import LONG_RUN, PAYLOADS, Payload
from suites.transfer.tensors import Named, ReceivingModel, trainer_weights

SENDER = 0
_SILENCE_MS = 10  # an answer that was on its way has arrived by then
_PLANNED_ERROR = ("the model has no such weight",)
Side = Callable[[Pace, BucketedPlan, Payload, Delivery], None]
_CONNECT_SECONDS = 2.0  # a thousand reconnect intervals. No event can say that a connection will not come


def send(rank: Rank, plan: BucketedPlan) -> Deliveries:
    return _rounds(rank, plan, _send)


def receive(rank: Rank, plan: BucketedPlan) -> Deliveries:
    return _rounds(rank, plan, _receive)


class _StillWaiting(Exception):
    """Ends a wait that nothing else would end."""


def outlive_a_peer(rank: Rank, failing: int) -> Literal["returned", "raised", "waits"]:
    """One side raises in the middle of an update. The other must then end too, with any error."""
    pace, payload = Pace(rank, "failure"), PAYLOADS["many-buckets"]

    def give_up() -> None:
        if pace.posted("failed"):
            raise _StillWaiting

    try:
        with _poll_zmq_recv(give_up):
            if rank.index == SENDER:
                weights = trainer_weights(payload, 1)
                colocated.sender(pace, 0, 1)(_failing_halfway(weights) if failing == SENDER else iter(weights))
            else:
                colocated.receive(pace, 0, lambda *_: None if failing == SENDER else _fail())
    except _StillWaiting:
        return "waits"
    except Exception as error:
        planned = error.args == _PLANNED_ERROR if rank.index == failing else pace.posted("failed")
        if not planned:
            raise
        pace.post("failed")
        return "raised"
    return "returned"


def load_and_fail(rank: Rank, plan: BucketedPlan) -> None:
    colocated.receive(Pace(rank, f"{plan.payloads[0].name}-1"), 0, lambda *_: _fail())


class SentToClosedSocket(AssertionError):
    """An update began before it had a receiver."""


def send_twice(rank: Rank, one_address: bool) -> Deliveries:
    """Two updates in a row, while libzmq has yet to close the first one's receiving socket."""
    address = colocated.new_address(rank) if one_address else None
    for number in LONG_RUN.round_numbers:
        _send_update(Pace(rank, f"update-{number}"), number, address)
    return {LONG_RUN.name: []}


def receive_with_late_close(rank: Rank, one_address: bool) -> Deliveries:
    with _pause_zmq_reaper():
        first = _receive_update(rank, 1)
        assert_intact(first.findings)
        if _sent_to_a_closed_socket(Pace(rank, "update-2")):  # the sender hangs, so this rank cannot return a result
            raise SentToClosedSocket(
                "the second update went to the socket that the first had closed, so both sides hang"
            )
    return {LONG_RUN.name: [first, _receive_update(rank, 2)]}


def _rounds(rank: Rank, plan: BucketedPlan, side: Side) -> Deliveries:
    deliveries = {payload.name: list(map(Delivery, payload.round_numbers)) for payload in plan.payloads}
    with contextlib.nullcontext() if plan.ipc is None else verl.answering_ipc(plan.ipc):
        for payload in plan.payloads:
            for delivery in deliveries[payload.name]:
                pace = Pace(rank, f"{payload.name}-{delivery.round}")
                with (
                    record_calls(delivery.steps, torch.npu, "ipc_collect"),
                    record_calls(delivery.steps, torch.npu, "empty_cache"),
                ):
                    side(pace, plan, payload, delivery)
                pace.barrier("end")
                files = [*delivery.segments, *map(str, rank.folder.glob("*.sock"))]
                delivery.leftovers = [file for file in files if Path(file).exists()]
                delivery.leftovers += [f"a mapping of {file}" for file in delivery.segments & _mapped_segments()]
                pace.barrier("files-listed")
    return deliveries


def _send(pace: Pace, plan: BucketedPlan, payload: Payload, delivery: Delivery) -> None:
    weights, update = trainer_weights(payload, delivery.round), colocated.sender(pace, 0, payload.bucket_mib)
    with _shift_device_index_in_handles(), _poll_zmq_recv(pace.stuck):
        started = time.perf_counter()
        # A trainer gives a generator, and a checkpoint engine an asynchronous one.
        update(iter(weights) if delivery.round % 2 else _asynchronously(weights))
        delivery.seconds = time.perf_counter() - started
    pace.finished()
    delivery.findings = payload.faults_in(weights, SENDER, delivery.round)


def _receive(pace: Pace, plan: BucketedPlan, payload: Payload, delivery: Delivery) -> None:
    model, kept, mapped = ReceivingModel(), list[Named](), _mapped_segments()
    device, handed = torch.device("npu", torch.npu.current_device()), list[weakref.ref[torch.Tensor]]()

    def on_bucket(weights: list[Named], is_last: bool | None) -> None:
        assert all(tensor.device == device for _, tensor in weights), f"a weight was handed over off {device}"
        if not delivery.buckets:
            delivery.segments = _mapped_segments() - mapped
        delivery.buckets.append((len(weights), is_last))
        if plan.loader == "slow":
            pace.hold_for(SENDER)
        handed.extend(weakref.ref(tensor) for _, tensor in weights)
        kept.extend(weights)
        if plan.loader != "keeps-views" or len(kept) == len(payload.weights):
            model.load(kept)
            kept.clear()

    def on_release() -> None:
        if plan.loader == "slow" and pace.hold_for(SENDER) and all(view() is None for view in handed):
            delivery.steps.append("released while the sender waits")

    with before_each_call(torch.npu, "empty_cache", on_release):
        colocated.receive(pace, 0, on_bucket)
    delivery.findings = payload.faults_in(model.state, pace.rank.index, delivery.round)


def _fail() -> None:
    raise ValueError(*_PLANNED_ERROR)


def _failing_halfway(weights: list[Named]) -> Iterator[Named]:
    yield from weights[: len(weights) // 2]
    _fail()


async def _asynchronously(weights: list[Named]) -> AsyncIterator[Named]:
    for weight in weights:
        yield weight


def _shift_device_index_in_handles() -> contextlib.AbstractContextManager[Any]:
    """Under Ray the two sides have different masks, so the device index in a handle means nothing to the receiver."""
    export = colocated.bucketed.reduce_tensor

    def renumbered(tensor: torch.Tensor) -> tuple[Any, tuple[Any, ...]]:
        rebuild, fields = export(tensor)
        return rebuild, (*fields[:6], fields[6] + 1, *fields[7:])

    return patch.object(colocated.bucketed, "reduce_tensor", renumbered)


def _poll_zmq_recv(on_silence: Callable[[], None]) -> contextlib.AbstractContextManager[Any]:
    """While verl waits for a message with no time limit, `on_silence` is called again and again."""
    blocking = zmq.Socket.recv

    def recv(socket: zmq.Socket, flags: int = 0, **options: Any) -> Any:
        while not flags & zmq.NOBLOCK and socket.getsockopt(zmq.RCVTIMEO) < 0 and not socket.poll(_SILENCE_MS):
            on_silence()
        return blocking(socket, flags, **options)

    return patch.object(zmq.Socket, "recv", recv)


def _mapped_segments() -> set[str]:
    lines = Path(f"/proc/{os.getpid()}/maps").read_text(errors="replace").splitlines()
    return {
        "/dev/shm/verl" + line.partition("/dev/shm/verl")[2].split()[0] for line in lines if "/dev/shm/verl" in line
    }


def _send_update(pace: Pace, number: int, address: str | None) -> None:
    with (
        after_each_call(zmq.Socket, "bind", lambda: pace.post("bound")),
        after_each_call(zmq.Socket, "send", lambda: pace.post("sent")),  # it blocks until some peer is connected
    ):
        colocated.sender(pace, 0, LONG_RUN.bucket_mib, address)(iter(trainer_weights(LONG_RUN, number)))


def _receive_update(rank: Rank, number: int) -> Delivery:
    model = ReceivingModel()
    colocated.receive(Pace(rank, f"update-{number}"), 0, lambda weights, _: model.load(weights))
    return Delivery(number, LONG_RUN.faults_in(model.state, rank.index, number))


def _sent_to_a_closed_socket(pace: Pace) -> bool:
    """Call this before the update has a receiver."""
    pace.wait("bound")
    deadline = time.monotonic() + _CONNECT_SECONDS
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
