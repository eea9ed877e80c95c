"""A plain fitness function in the place of an environment."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from . import _arguments
from ._job import Episode, Job, Records
from ._network import Network


def parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """Those of `function`. One that is compiled may not tell, and counts as having one."""
    try:
        return list(inspect.signature(function).parameters.values())
    except ValueError:
        return [inspect.Parameter("values", inspect.Parameter.POSITIONAL_ONLY)]


class FunctionPlayer:
    """Calls the function once for each episode, with a network or else with plain numbers."""

    def __init__(self, function: Callable[..., Any], takes_network: bool) -> None:
        self._function, self._takes_network = function, takes_network
        # One with a default is the user's own.
        self._takes_seed = any(own.name == "seed" and own.default is own.empty for own in parameters(function))

    def play(self, network: Network, job: Job) -> Records:
        return np.array([self._measure(network, episode) for episode in job.episodes])

    def _measure(self, network: Network, episode: Episode) -> list[float]:
        member = network.with_genome(episode.genome) if self._takes_network else episode.genome.astype(np.float64)
        result = self._function(member, seed=episode.seed) if self._takes_seed else self._function(member)
        fitness, descriptors = result if isinstance(result, tuple) and len(result) == 2 else (result, [math.nan] * 2)
        places = _arguments.doubles(descriptors, "the descriptors", 1)
        if len(places) != 2:
            raise ValueError(f"a fitness function must give two descriptors, not {len(places)}")
        return [float(_arguments.doubles(fitness, "a fitness", 0)), 0, *places]

    def close(self) -> None:
        pass
