"""The progress bar of a run or a study."""

import sys
from contextlib import ExitStack
from typing import Any

from . import _native


class Progress(ExitStack):
    """A bar that appears with its first update. Unless the user says whether it `is_shown`, a terminal and a notebook get one."""

    def __init__(self, is_shown: bool | None) -> None:
        super().__init__()
        is_watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        self._is_shown = _native.ranks()[0] == 0 and (is_watched if is_shown is None else is_shown)
        self._bar: Any = None

    def update(self, unit: str, done: int, total: int, note: str = "") -> None:
        if not self._is_shown:
            return
        if self._bar is None:
            from tqdm.auto import tqdm

            self._bar = self.enter_context(tqdm(total=total, initial=done, unit=f" {unit}s", unit_scale=unit == "step"))
        self._bar.set_postfix_str(note, refresh=False)
        self._bar.update(done - self._bar.n)
