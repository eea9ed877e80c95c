"""Finished networks at work: their scores, how two of them differ, and their predictions."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from . import _arguments, _native
from ._network import Network, unwrap
from ._tasks import GivenTask

Interval = tuple[float, float] | None


@dataclass(frozen=True, eq=False)
class Evaluation:
    """How a network does on a task.

    Attributes:
        mean: That of the returns which did not fail.
        interval: Its 95% bootstrap interval, if there are several.
        returns: That of each episode or sample, with NaN for a failure.
        accuracy: The share of a dataset's samples that get their class.
    """

    mean: float
    interval: Interval
    returns: NDArray[np.float64] = field(repr=False)
    accuracy: float | None


@dataclass(frozen=True, eq=False)
class PolicyDiff:
    """How differently two networks act.

    Attributes:
        scores: That of each, on the same episodes.
        gain_interval: The 95% bootstrap interval of what the second gains on the first, episode by episode.
        agreement: If an action is a choice or a class: the share of the observations on which they make the same.
        action_gap: If an action has bounds: the mean distance between their clipped actions, as a share of its range.
        relative_l2: The root mean square of the relative distances between their outputs.
    """

    scores: tuple[Evaluation, Evaluation]
    gain_interval: Interval
    agreement: float | None
    action_gap: float | None
    relative_l2: float


def _evaluation(verdict: tuple[float, Interval, list[float], float | None]) -> Evaluation:
    mean, interval, returns, accuracy = verdict
    return Evaluation(mean, interval, np.array(returns), accuracy)


def _judge(work: Any, networks: list[Network], task: Any, episodes: int | None, seed: int, workers: int | None) -> Any:
    inner = [unwrap(network) for network in networks]
    counts = (None if episodes is None else _arguments.count(episodes, "episodes"), _arguments.count(seed, "seed"))
    if isinstance(task, str | os.PathLike) and Path(task).suffix.lower() in (".csv", ".tsv"):
        return work(*inner, Path(task), *counts)
    given = GivenTask(task, workers)
    with given.opened(given.is_function(True), True, True) as (subject, _):
        return work(*inner, subject, *counts)


def evaluate(
    network: Network, task: Any, *, episodes: int | None = None, seed: int = 0, workers: int | None = None
) -> Evaluation:
    """Measures a network. With a run's `seed` and its `trials` as `episodes`, its champion gets that run's last score.

    Args:
        network: Such as a champion.
        task: As for `evolve`. Or the path of a CSV file with the columns that it has learned, of which every row counts.
        episodes: 16, or 1 for a fitness function. A `Dataset` gives all the samples that it holds out for a last score.
        seed: Of the episodes.
        workers: As for `evolve`.
    """
    return _evaluation(_judge(_native.evaluate, [network], task, episodes, seed, workers))


def compare(
    a: Network, b: Network, task: Any, *, episodes: int | None = None, seed: int = 0, workers: int | None = None
) -> PolicyDiff:
    """Lets two networks play the same episodes, and runs both on all that either observes. The rest is as for `evaluate`."""
    (first, second), *figures = _judge(_native.compare, [a, b], task, episodes, seed, workers)
    return PolicyDiff((_evaluation(first), _evaluation(second)), *figures)


def predict(
    network: Network,
    table: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    decimal: Literal[".", ","] | None = None,
) -> None:
    """Writes a CSV file with what the champion of a `Dataset` predicts for each row of another.

    Args:
        network: It names its columns and its classes.
        table: A CSV file with those columns, in any order. Its other columns are copied.
        out: It replaces no file but an earlier one of its kind.
        decimal: The decimal mark, for a table whose numbers do not show it.
    """
    _native.predict(unwrap(network), table, out, _arguments.options(decimal))
