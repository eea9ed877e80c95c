"""The task of an experiment, made from what the user gave: an id, a factory, an environment or a function."""

import json
import math
import os
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from typing import Any

from . import _arguments, _native
from ._arguments import Floats
from ._functions import FunctionPlayer
from ._job import Episode, Job, Player, Records
from ._network import wrap

#: These change no episode.
NEUTRAL_ARGUMENTS = {"render_mode", "num_envs", "vectorization_mode", "vector_kwargs"}


@dataclass
class Simulator:
    """What the extension runs an experiment on."""

    #: Names the folder of a run.
    title: str
    #: A run is not resumed under another.
    name: str
    #: The observations and the actions, unless it is a function.
    widths: tuple[int, int] | None
    #: The score at which it counts as solved.
    mark: float | None
    player: Player
    #: Whether an action is the index of the largest output, or else the finite range of each, if that is all.
    is_choice: bool = False
    bounds: list[tuple[float, float]] | None = None

    def play(
        self, network: _native.Network, genomes: Floats, seeds: list[int], purposes: tuple[bool, bool, bool]
    ) -> Records:
        episodes = [Episode(genome, seed) for genome in genomes for seed in seeds]
        return self.player.play(wrap(network), Job(episodes, *purposes))

    def close(self) -> None:
        self.player.close()


def _in_workers(make: Callable[[], Player], count: int) -> Player:
    from ._workers import Workers

    return Workers(make, count)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def of_function(
    function: Callable[..., Any], takes_network: bool, has_objectives: bool, workers: int | None
) -> Simulator:
    """A fitness function, which runs in this process unless there are to be several `workers`."""
    make, title = (
        partial(FunctionPlayer, function, takes_network, has_objectives),
        getattr(function, "__name__", type(function).__name__),
    )
    count = 1 if workers is None else _arguments.count(workers, "workers", least=1)
    return Simulator(title, f"the function {title}", None, None, make() if count == 1 else _in_workers(make, count))


def of_environment(
    task: Any,
    arguments: dict[str, Any],
    workers: int | None,
    alive_bonus: float = 0.0,
    describe: Callable[[Any], Any] | None = None,
) -> Simulator:
    """An id with the `arguments` for making it, a factory or an environment. Only an id gets all cores unasked."""
    try:
        from . import _environments
    except ModuleNotFoundError as error:
        if error.name != "gymnasium":
            raise
        raise ModuleNotFoundError("evolving on an environment needs `pip install gymnasium`", name=error.name) from None
    if not math.isfinite(alive_bonus):
        raise ValueError(f"`alive_bonus` must be finite, not {alive_bonus}")
    is_id, rules = isinstance(task, str), _environments.Rules(float(alive_bonus), describe)
    count = (_cores() if is_id else 1) if workers is None else _arguments.count(workers, "workers", least=1)
    is_made = is_id or (callable(task) and not hasattr(type(task), "step"))
    if count > 1 and not is_made:
        raise ValueError("each worker needs an environment of its own; give an id, or a function that makes one")
    env = _environments.make(task, arguments) if is_id else task() if is_made else task
    local = _environments.player_of(env, rules, is_own=is_made)

    spec = env.spec
    title = spec.id if spec else type(env.unwrapped).__name__
    details = dict(spec.kwargs if spec else {}, alive_bonus=rules.alive_bonus or None)
    details["max_episode_steps"] = spec and spec.max_episode_steps
    given = {key: value for key, value in details.items() if value is not None and key not in NEUTRAL_ARGUMENTS}
    name = f"{title} {json.dumps(given, sort_keys=True, default=_plain)}" if given else title
    widths, mark = (local.encoder.width, local.decoder.width), spec and spec.reward_threshold
    bounds = list(zip(*local.decoder.bounds or ((), ()), strict=True))
    is_bounded = bounds and all(0 < high - low < math.inf for low, high in bounds)
    simulator = Simulator(title, name, widths, mark, local, local.is_choice, bounds if is_bounded else None)
    if count == 1:
        return simulator
    local.close()
    # A spec also makes an environment that only this process has registered.
    make = partial(_environments.make, spec, {}) if is_id else task
    simulator.player = _in_workers(partial(_environments.new_player, make, rules), count)
    return simulator


class FileSimulators(ExitStack):
    """Makes those that experiment files name. Each is closed when the next is made."""

    def make(self, table: str, workers: int | None) -> Simulator:
        self.close()
        task = json.loads(table)
        return self.enter_context(closing(of_environment(task["id"], task["arguments"], workers, task["alive_bonus"])))


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else type(value).__name__
