"""Requests from workers to the client, for `hcol.borrowing`.

A client has no address, so a worker announces a request through the scheduler's events. The client
then fetches it, and delivers the answer, by calls to that worker.
"""

import pickle
import queue
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

import cloudpickle

from hcol.engine.cluster.dask_internals import is_abandoned
from hcol.engine.cluster.waiting import waited_for
from hcol.errors import HcolError

if TYPE_CHECKING:
    from distributed import Client

#: The requests that the client serves at once.
_THREADS = 8
#: How long the client waits for a worker, and a worker for the client.
_SECONDS, _PATIENCE_SECONDS = 60, 600
#: On a worker: each request that awaits its answer, and where that answer goes.
_waiting: dict[str, tuple[bytes, "queue.SimpleQueue[bytes]"]] = {}


@contextmanager
def answering(client: "Client", topic: str) -> Iterator[None]:
    """On the client, answer the requests that are announced under `topic`."""

    def answer(worker: str, key: str) -> None:
        # A worker that has gone needs no answer.
        with suppress(Exception):
            request = client.run(_request, key, workers=[worker])[worker]
            try:
                function, arguments = pickle.loads(request)
                reply = cloudpickle.dumps((function(*arguments), None))
            except Exception as error:
                reply = cloudpickle.dumps((None, error))
            client.run(_deliver, key, reply, workers=[worker])

    def announced(event: tuple[float, Any]) -> None:
        with suppress(RuntimeError):  # The run has ended.
            threads.submit(waited_for, _SECONDS, answer, event[1]["worker"], event[1]["key"])

    threads = ThreadPoolExecutor(_THREADS, "hcol-lending")
    client.subscribe_topic(topic, announced)
    try:
        yield
    finally:
        with suppress(Exception):
            client.unsubscribe_topic(topic)
        threads.shutdown(wait=False, cancel_futures=True)


def caller(worker: Any, topic: str) -> Callable[..., Any]:
    """On a worker, a function that runs `function(*arguments)` on the client."""

    def call(function: Callable[..., Any], *arguments: Any) -> Any:
        key, replies = uuid.uuid4().hex, queue.SimpleQueue[bytes]()
        _waiting[key] = cloudpickle.dumps((function, arguments)), replies
        try:
            worker.log_event(topic, {"worker": worker.address, "key": key})
            result, error = pickle.loads(_awaited(replies, lambda: is_abandoned(worker)))
        finally:
            del _waiting[key]
        if error:
            raise error
        return result

    return call


def _awaited(replies: "queue.SimpleQueue[bytes]", is_over: Callable[[], bool]) -> bytes:
    for _ in range(_PATIENCE_SECONDS):
        with suppress(queue.Empty):
            return replies.get(timeout=1)
        if is_over():
            break
    raise HcolError("the client did not answer a worker that needs its files: run again")


def _request(key: str) -> bytes:
    return _waiting[key][0]


def _deliver(key: str, reply: bytes) -> None:
    _waiting[key][1].put(reply)
