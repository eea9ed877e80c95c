"""Whole experiments, with a run folder."""

import atexit
import os
import sys
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from inspect import Parameter
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from . import _arguments, _native
from ._arguments import Floats
from ._functions import parameters
from ._network import Network, unwrap, wrap
from ._simulator import of_environment, of_function
from ._strategy import Method, reason_name, require_name

atexit.register(_native.leave_cluster)


class Generation(NamedTuple):
    """A row of a run's metrics.csv. `best` and `mean` are of its members, and `steps` counts all training so far."""

    number: int
    best: float
    mean: float
    champion: float
    diversity: float
    failures: int
    steps: int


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
    """

    champion: Network
    score: float
    baseline: float
    folder: Path
    stop_reason: str | None
    history: list[Generation] = field(repr=False)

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


class Progress:
    """A bar that appears with the first generation."""

    def __init__(self, is_shown: bool) -> None:
        self._is_shown = is_shown
        self._bar: Any = None

    def update(self, row: tuple[int, float, float, float, float, int, int], budget: tuple[int, int | None]) -> None:
        if not self._is_shown:
            return
        last, (generations, steps) = Generation(*row), budget
        done = min(last.steps, steps) if steps else last.number
        if self._bar is None:
            from tqdm.auto import tqdm

            unit = " steps" if steps else " generations"
            self._bar = tqdm(total=steps or generations, initial=done, unit=unit, unit_scale=bool(steps))
        self._bar.set_postfix_str(f"mean {last.mean:.4g}, champion {last.champion:.4g}", refresh=False)
        self._bar.update(done - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def _is_fitness_function(task: object, has_network: bool) -> bool:
    """Unlike a function that makes an environment, it needs an argument. With a network, `*args` counts as one."""
    if not callable(task) or hasattr(task, "step"):
        return False
    kinds = {own.kind for own in parameters(task) if own.default is own.empty}
    is_needy = bool(kinds & {Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD})
    return is_needy or (has_network and Parameter.VAR_POSITIONAL in kinds)


def evolve(
    task: Any,
    *,
    network: Network | None = None,
    start: ArrayLike | None = None,
    strategy: Method | None = None,
    steps: int | None = None,
    generations: int | None = None,
    target: float | None = None,
    episodes: int | None = None,
    trials: int | None = None,
    trial_interval: int | None = None,
    checkpoint_seconds: int | None = None,
    alive_bonus: float = 0.0,
    describe: Callable[[Any], ArrayLike] | None = None,
    workers: int | None = None,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    progress: bool | None = None,
    **options: float | None,
) -> Result:
    """Evolves a champion, and keeps it in a run folder with a checkpoint, metrics.csv and report.html.

    Ctrl-C, or an exception in the task, is raised here after every whole generation has been saved. The same seed and
    settings give the same files, with any number of workers and however often the run is resumed, as long as an episode
    follows from its seed and its actions alone.

    Args:
        task: A Gymnasium id, an environment, a vector environment, or a function with no arguments that makes one. Or
            else a fitness function, which takes a `Network` or an array, and for which higher is better.
        network: What to evolve. An environment's default is linear for `ars`, and otherwise has 16 hidden units.
        start: The first numbers, for a fitness function that takes an array.
        strategy: The default is `ars` for an environment, and `cma` for a function.
        steps: The run ends with the generation in which training has taken this many steps in all.
        generations: The run ends after this many in all. With neither, a function gets 100. An environment gets a million
            steps, and stops sooner at its `reward_threshold`.
        target: The run ends sooner when its champion scores this.
        episodes: Those of each member in a generation: 1.
        trials: The episodes that choose the champion, and those of its last score: 16, or 1 for a function.
        trial_interval: The generations from one trial to the next. By default trials take an eighth as many episodes as
            training does.
        checkpoint_seconds: The time from one checkpoint to the next: 30.
        alive_bonus: The reward for staying alive through a step, which is taken off in training alone.
        describe: For `map-elites`, makes two numbers from 0 to 1 of an episode's last observation.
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
    counts = {"steps": steps, "generations": generations, "episodes": episodes, "trials": trials}
    counts |= {"trial_interval": trial_interval, "checkpoint_seconds": checkpoint_seconds}
    given = {name: _arguments.count(value, f"`{name}`") for name, value in counts.items() if value is not None}
    budget, settings = _arguments.options(given | {"target": target}), _arguments.options(options)
    seed, (rank, ranks) = _arguments.count(seed, "seed"), _native.ranks()
    if workers is None and ranks > 1:
        workers = 1

    if start is not None or _is_fitness_function(task, network is not None):
        if not callable(task):
            raise TypeError(f"a `start` is for a fitness function, and the task is a {type(task).__name__}")
        if alive_bonus or describe:
            raise ValueError("`alive_bonus` and `describe` are for environments, and the task is a fitness function")
        simulator, method = of_function(task, start is None, workers), strategy or "cma"
    else:
        if strategy == "map-elites" and describe is None:
            raise ValueError("`map-elites` needs `describe`, which makes two numbers of an episode's last observation")
        simulator, method = of_environment(task, {}, alive_bonus, describe, workers), strategy or "ars"

    is_watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    bar = Progress(rank == 0 and (is_watched if progress is None else progress))
    with closing(simulator), closing(bar):
        plan = Plan(inner, method, settings, budget, seed, out, simulator.title, resume)
        champion, score, baseline, rows, folder, reason = _native.evolve(simulator, plan, bar.update)
    return Result(wrap(champion), score, baseline, folder, reason_name(reason), [Generation(*row) for row in rows])
