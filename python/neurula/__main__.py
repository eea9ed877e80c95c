"""The `neurula` command, which here can also evolve on Gymnasium's environments."""

import signal
import sys
from types import FrameType

from . import _native
from ._simulator import FileSimulators

ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


def _leave(number: int, _frame: FrameType | None) -> None:
    raise SystemExit(128 + number)


def main() -> int:
    """Runs the command that the process was started with, and returns its status."""
    # The command's own handlers call these too, which end a simulator in the middle of an episode.
    for number in ENDING_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _leave)
    with FileSimulators() as simulators:
        return _native.command(["neurula", *sys.argv[1:]], simulators.make)


if __name__ == "__main__":
    sys.exit(main())
