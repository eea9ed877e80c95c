"""What a user can give as a task: an environment, a fitness function, or a table of samples."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from inspect import Parameter
from pathlib import Path
from typing import Any, Literal, NamedTuple

from . import _arguments, _native
from ._functions import parameters
from ._simulator import of_environment, of_function


class Dataset:
    """Samples from a CSV file, as a task. The fitness is minus the squared error, or minus the cross-entropy of classes.

    Args:
        path: A table with a header, whose cells are parted by commas, semicolons or tabs.
        target: The name of the column to predict. Every other column is a feature.
        ignore: The names of columns that are none, such as an id.
        classes: Whether the target holds classes. Words, and 0 and 1, are classes unasked, and fractions are amounts.
        decimal: The decimal mark, for a file whose numbers do not show it.
        held_out: The share of the rows that is kept from training: 0.2.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        target: str,
        *,
        ignore: str | Iterable[str] = (),
        classes: bool | None = None,
        decimal: Literal[".", ","] | None = None,
        held_out: float | None = None,
    ) -> None:
        options = {"target": target, "ignore": _arguments.names(ignore), "classes": classes, "decimal": decimal}
        self._inner = _native.Dataset(path, _arguments.options(options | {"held_out": held_out}))
        self._title = Path(path).stem

    def __repr__(self) -> str:
        return f"<Dataset {self._title}>"


class GivenTask(NamedTuple):
    """A task, and what the user said about playing it."""

    task: Any
    workers: int | None
    alive_bonus: float = 0.0
    describe: Callable[[Any], Any] | None = None

    def is_function(self, has_network: bool) -> bool:
        """Unlike a function that makes an environment, it needs an argument. With a network, `*args` counts as one."""
        if not callable(self.task) or hasattr(self.task, "step"):
            return False
        kinds = {own.kind for own in parameters(self.task) if own.default is own.empty}
        is_needy = bool(kinds & {Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD})
        return is_needy or (has_network and Parameter.VAR_POSITIONAL in kinds)

    @contextmanager
    def opened(self, is_function: bool, takes_network: bool, has_objectives: bool) -> Iterator[tuple[object, str]]:
        """The task as the extension takes it, and a title for a run's folder."""
        task, workers, alive_bonus, describe = self
        if is_function and not callable(task):
            raise TypeError(f"a `start` is for a fitness function, and the task is a {type(task).__name__}")
        if (alive_bonus or describe) and (is_function or isinstance(task, Dataset)):
            kind = "a fitness function" if is_function else "a dataset"
            raise ValueError(f"`alive_bonus` and `describe` are for environments, and the task is {kind}")
        if isinstance(task, Dataset):
            yield task._inner, task._title
            return
        if workers is None and _native.ranks()[1] > 1:
            workers = 1
        simulator = (
            of_function(task, takes_network, has_objectives, workers)
            if is_function
            else of_environment(task, {}, workers, alive_bonus, describe)
        )
        with closing(simulator):
            yield simulator, simulator.title
