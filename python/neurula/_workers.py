"""Playing episodes in other processes.

A worker is a fresh interpreter that gets its player by cloudpickle. So the user's script is not run again and needs no
guard, and lambdas and classes of a notebook work. A thread of this process talks to each worker over its standard streams.
"""

import contextlib
import math
import os
import pickle
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait

import cloudpickle

from ._job import Job, Player, Records
from ._network import Network

#: The parts of a job for each worker. Episodes differ in length, so several even the load out.
PARTS = 8
#: How long a worker gets to close its environment, in seconds.
PATIENCE = 5


class WorkerTraceback(Exception):
    """The cause of an exception from a worker, which shows where it was raised there."""


def _awaited(reply: Future[Records]) -> Records:
    # A signal does not end an endless wait on Windows, or under the command's handlers.
    while not wait([reply], timeout=0.1).done:
        pass
    return reply.result()


class Workers:
    """Up to `count` processes, each with the player that `make` gives. They start when there is work for them."""

    def __init__(self, make: Callable[[], Player], count: int) -> None:
        try:
            self._make = cloudpickle.dumps(make)
        except Exception as error:
            raise TypeError(f"the task cannot be sent to other processes, so give `workers=1`: {error}") from error
        self._count, self._threads = count, ThreadPoolExecutor(count, "neurula-worker")
        self._own, self._lock = threading.local(), threading.Lock()
        self._processes: list[subprocess.Popen[bytes]] = []
        self._is_broken = False

    def play(self, network: Network, job: Job) -> Records:
        size = math.ceil(len(job.episodes) / (PARTS * self._count))
        parts = [
            job._replace(episodes=job.episodes[first : first + size]) for first in range(0, len(job.episodes), size)
        ]
        try:
            replies = [self._threads.submit(self._send, network, part) for part in parts]
            return [record for reply in replies for record in _awaited(reply)]
        except BaseException:
            with self._lock:
                self._is_broken = True
                for process in self._processes:
                    process.kill()
            raise

    def _start(self) -> subprocess.Popen[bytes]:
        with self._lock:
            if self._is_broken:
                raise ChildProcessError("the workers have been stopped")
            process = subprocess.Popen(
                [sys.executable, "-c", f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as w; w.serve()"]
                + [os.fspath(folder) for folder in sys.path],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                # Ctrl-C is for this process alone.
                start_new_session=True,
            )
            self._processes.append(process)
            return process

    def _send(self, network: Network, job: Job) -> Records:
        is_new = not hasattr(self._own, "process")
        messages: list[object] = [(network if is_new or job.is_recorded else None, job)]
        if is_new:
            self._own.process, messages = self._start(), [self._make, *messages]
        process = self._own.process
        try:
            for message in messages:
                pickle.dump(message, process.stdin)
            process.stdin.flush()
            reply = pickle.load(process.stdout)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            raise ChildProcessError(f"a worker has ended with the status {process.wait()}") from None
        if isinstance(reply, list):
            return reply
        pickled, text = reply
        # Many exceptions cannot be made again from their arguments.
        error = ChildProcessError(text.splitlines()[-1])
        with contextlib.suppress(Exception):
            error = pickle.loads(pickled)
        raise error from WorkerTraceback(f"\n{text}")

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        for process in self._processes:
            with process, contextlib.suppress(subprocess.TimeoutExpired):
                try:
                    process.communicate(timeout=PATIENCE)
                finally:
                    process.kill()


def serve() -> None:
    """A worker's whole life: it answers jobs until its input ends."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # What the user's code reads and prints must not be taken for a message.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    player = None
    with contextlib.suppress(EOFError, BrokenPipeError), requests, replies:
        make = pickle.load(requests)
        while True:
            sent, job = pickle.load(requests)
            if sent is not None:
                network = sent
            try:
                player = player or pickle.loads(make)()
                reply = player.play(network, job)
            except Exception as error:  # noqa: BLE001 (the parent raises it)
                pickled = b""
                with contextlib.suppress(Exception):
                    pickled = cloudpickle.dumps(error)
                reply = (pickled, traceback.format_exc())
            pickle.dump(reply, replies)
            replies.flush()
    if player:
        player.close()
