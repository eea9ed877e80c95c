"""A plain fitness function in the place of an environment."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from . import _arguments
from ._job import Episode, Job, Record, Records
from ._network import Network


def parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """Those of `function`. One that is compiled may not tell, and counts as having one."""
    try:
        return list(inspect.signature(function).parameters.values())
    except ValueError:
        return [inspect.Parameter("values", inspect.Parameter.POSITIONAL_ONLY)]


class FunctionPlayer:
    """Calls the function once for each episode, with a network or else with plain numbers.

    It returns a fitness, a pair of that and its descriptors, or, if it `has_objectives`, a list of those.
    """

    def __init__(self, function: Callable[..., Any], takes_network: bool, has_objectives: bool) -> None:
        self._function, self._takes_network, self._has_objectives = function, takes_network, has_objectives
        # One with a default is the user's own.
        self._takes_seed = any(own.name == "seed" and own.default is own.empty for own in parameters(function))

    def play(self, network: Network, job: Job) -> Records:
        return [self._measure(network, episode) for episode in job.episodes]

    def _measure(self, network: Network, episode: Episode) -> Record:
        member = network.with_genome(episode.genome) if self._takes_network else episode.genome.astype(np.float64)
        result = self._function(member, seed=episode.seed) if self._takes_seed else self._function(member)
        fitness, descriptors = result if isinstance(result, tuple) and len(result) == 2 else (result, [])
        if self._has_objectives and (np.ndim(fitness), np.ndim(descriptors)) != (0, 1):
            fitness, *further = _arguments.doubles(result, "the objectives", 1).tolist() or [np.nan]
            return Record(fitness, further_objectives=further)
        places = _arguments.doubles(descriptors, "the descriptors", 1).tolist()
        return Record(float(_arguments.doubles(fitness, "a fitness", 0)), descriptors=places)

    def close(self) -> None:
        pass
