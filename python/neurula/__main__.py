"""The `neurula` command, which here can also evolve on Gymnasium's environments."""

import json
import signal
import sys
from contextlib import ExitStack, closing
from types import FrameType

from . import _native
from ._simulator import Simulator, of_environment

ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


def _leave(number: int, _frame: FrameType | None) -> None:
    raise SystemExit(128 + number)


def main() -> int:
    """Runs the command that the process was started with, and returns its status."""
    # The command's own handlers call these too, which end a simulator in the middle of an episode.
    for number in ENDING_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _leave)
    with ExitStack() as simulators:

        def make(table: str, workers: int | None) -> Simulator:
            task = json.loads(table)
            simulator = of_environment(task["id"], task["arguments"], task["alive_bonus"], None, workers)
            return simulators.enter_context(closing(simulator))

        return _native.command(["neurula", *sys.argv[1:]], make)


if __name__ == "__main__":
    sys.exit(main())
