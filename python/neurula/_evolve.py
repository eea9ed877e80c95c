"""Whole experiments, with a run folder."""

import atexit
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _arguments, _native
from ._arguments import Floats
from ._network import Network, unwrap, wrap
from ._progress import Progress
from ._strategy import Method, reason_name, require_name
from ._tasks import Dataset, GivenTask

atexit.register(_native.leave_cluster)

Row = tuple[int, float, float, float, float, int, int, int, int, float | None, float | None, float | None]


class Generation(NamedTuple):
    """A row of a run's metrics.csv. `best` and `mean` are of its members, and the counts are of all generations so far."""

    number: int
    best: float
    mean: float
    champion: float
    diversity: float
    failures: int
    steps: int
    evaluations: int
    trial_steps: int
    contender: float | None
    qd_score: float | None
    coverage: float | None


@dataclass(frozen=True)
class Result:
    """How a run ended.

    Attributes:
        champion: The best network, which takes raw observations.
        score: Its fitness on episodes that played no part in training or in choosing it.
        baseline: That of the first network, on the same episodes.
        folder: Where the champion, the checkpoint, metrics.csv and report.html are.
        stop_reason: As `Strategy.stop_reason`.
        history: Every generation, also those from before the run was resumed.
        interval: The 95% bootstrap interval of `score`, if that is the mean of several returns.
        returns: Those of its episodes.
        accuracy: The share of a dataset's samples that the champion gives their class.
    """

    champion: Network
    score: float
    baseline: float
    folder: Path
    stop_reason: str | None
    history: list[Generation] = field(repr=False)
    interval: tuple[float, float] | None
    returns: NDArray[np.float64] = field(repr=False, compare=False)
    accuracy: float | None

    @property
    def best(self) -> Floats:
        """The champion's genome. For a search from `start`, these are the best numbers."""
        return self.champion.genome()

    @property
    def steps(self) -> int:
        """The steps of training that the run has taken."""
        return self.history[-1].steps if self.history else 0


class Plan(NamedTuple):
    """An experiment as the extension takes it."""

    network: _native.Network | None
    method: str
    options: str
    budget: str
    seed: int
    out: str | os.PathLike[str] | None
    name: str
    resume: bool


def evolve(
    task: Any,
    *,
    network: Network | None = None,
    start: ArrayLike | None = None,
    strategy: Method | None = None,
    steps: int | None = None,
    generations: int | None = None,
    evaluations: int | None = None,
    target: float | None = None,
    episodes: int | None = None,
    trials: int | None = None,
    trial_interval: int | None = None,
    checkpoint_seconds: int | None = None,
    alive_bonus: float = 0.0,
    describe: Callable[[Any], ArrayLike] | None = None,
    callback: Callable[[Generation, Network], object] | None = None,
    workers: int | None = None,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    progress: bool | None = None,
    **options: Any,
) -> Result:
    """Evolves a champion, and keeps it in a run folder with a checkpoint, metrics.csv and report.html.

    Ctrl-C, or an exception in the task, is raised here after every whole generation has been saved. The same seed and
    settings give the same files, with any number of workers and however often the run is resumed, as long as an episode
    follows from its seed and its actions alone.

    Args:
        task: A Gymnasium id, an environment, a vector environment, or a function with no arguments that makes one. Or
            else a fitness function, which takes a `Network` or an array, and for which higher is better. Or a `Dataset`.
        network: What to evolve. An environment's default is linear for `ars`, and otherwise has 16 hidden units.
        start: The first numbers, for a fitness function that takes an array.
        strategy: The default is `ars` for an environment, `cma` for a function, and `open-es` for a dataset.
        steps: The run ends with the generation in which training has taken this many steps in all.
        generations: The run ends after this many in all. With neither, a function gets 100. An environment gets a million
            steps, and stops sooner at its `reward_threshold`.
        evaluations: The run ends with the generation in which this many members have been measured in all.
        target: The run ends sooner when its champion scores this.
        episodes: Those of each member in a generation: 1.
        trials: The episodes that choose the champion, and those of its last score: 16, or 1 for a function.
        trial_interval: The generations from one trial to the next. By default trials take an eighth as many episodes as
            training does.
        checkpoint_seconds: The time from one checkpoint to the next: 30.
        alive_bonus: The reward for staying alive through a step, which is taken off in training alone.
        describe: For `map-elites` and `cma-mae`, makes the descriptors of an episode's last observation.
        callback: Gets each `Generation` and the champion so far. If it returns something true, the run ends.
        workers: The processes that play episodes: one for each core for an id, and otherwise just this one.
        seed: Of the default network, the strategy and the episodes.
        out: The run's folder. The default is a new one under `runs/`.
        resume: Whether to go on with the run in `out`, or with the latest under `runs/`, if there is one.
        progress: Whether to show a bar. By default a terminal and a notebook get one.
        options: The strategy's, such as `sigma` and `population`.
    """
    if network is not None and start is not None:
        raise ValueError("give a `network` or a `start`, not both")
    if "method" in options:
        raise TypeError("`evolve` has no `method`; give it as `strategy`")
    if not isinstance(resume, bool):
        raise TypeError(f"`resume` is true or false, not {resume!r}; give the folder as `out`")
    if strategy is not None:
        require_name(strategy)
    inner = None if network is None else unwrap(network)
    if start is not None:
        inner = _native.Network.holding(_arguments.floats(start, "the start", 1))
    counts = {
        "steps": steps,
        "generations": generations,
        "evaluations": evaluations,
        "episodes": episodes,
        "trials": trials,
    }
    counts |= {"trial_interval": trial_interval, "checkpoint_seconds": checkpoint_seconds}
    given = {name: _arguments.count(value, f"`{name}`") for name, value in counts.items() if value is not None}
    budget, settings = _arguments.options(given | {"target": target}), _arguments.options(options)
    seed, given_task = _arguments.count(seed, "seed"), GivenTask(task, workers, alive_bonus, describe)
    is_function = start is not None or given_task.is_function(network is not None)
    method = strategy or ("open-es" if isinstance(task, Dataset) else "cma" if is_function else "ars")
    if method in ("map-elites", "cma-mae") and describe is None and not is_function:
        raise ValueError(f"`{method}` needs `describe`, which makes descriptors of an episode's last observation")

    def show(row: Row, counts: tuple[str, int, int]) -> None:
        bar.update(*counts, "mean {0.mean:.4g}, champion {0.champion:.4g}".format(Generation(*row)))

    def call_back(row: Row, champion: _native.Network) -> object:
        return callback and callback(Generation(*row), wrap(champion))

    with (
        given_task.opened(is_function, start is None, method == "nsga2") as (subject, title),
        Progress(progress) as bar,
    ):
        plan = Plan(inner, method, settings, budget, seed, out, title, resume)
        champion, verdict, baseline, rows, folder, reason = _native.evolve(subject, plan, show, callback and call_back)
    score, interval, returns, accuracy = verdict
    history, reason = [Generation(*row) for row in rows], reason_name(reason)
    return Result(wrap(champion), score, baseline, folder, reason, history, interval, np.array(returns), accuracy)
