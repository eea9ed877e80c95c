"""Search by ask and tell."""

import re
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _arguments, _native
from ._arguments import Floats
from ._network import Network, unwrap, wrap

Method = Literal[
    "genetic", "open-es", "pgpe", "cma", "cma-diagonal", "map-elites", "low-rank", "ars", "neat", "cma-mae", "nsga2"
]

#: Of a pickled strategy.
VERSION = 2


def require_name(method: object) -> None:
    """Refuses what cannot be the name of a strategy."""
    if not isinstance(method, str):
        raise TypeError(f"a strategy is given by its name, such as `cma`, not as {method!r}")


def reason_name(reason: str | None) -> str | None:
    """`IllConditioned` as `ill-conditioned`."""
    return reason and re.sub("(?<=.)(?=[A-Z])", "-", reason).lower()


class Elites(NamedTuple):
    """The members of an archive or a front, with a row for each.

    Attributes:
        numbers: Each one's cell, or its place on the front from the fittest down.
        objectives: Its fitness, which on a front is followed by its further objectives.
        descriptors: How it behaved.
        values: The numbers that are searched, which `Strategy.network` makes into a network.
    """

    numbers: NDArray[np.int64]
    objectives: NDArray[np.float64]
    descriptors: Floats
    values: Floats

    @property
    def fitness(self) -> NDArray[np.float64]:
        """The first column of `objectives`."""
        return self.objectives[:, :1].ravel()


class Strategy:
    """A search for the vector with the highest fitness. A pickled copy goes on exactly as it would.

    Args:
        method: Which strategy it is.
        start: The numbers to start from, or a network, whose tensors that are not frozen are then searched.
        seed: The same seed and fitnesses give the same members.
        options: Such as `sigma` and `population`. Each method has those of an experiment file's `[strategy]` table.
    """

    def __init__(self, method: Method, start: ArrayLike | Network, *, seed: int = 0, **options: Any) -> None:
        require_name(method)
        if isinstance(start, Network):
            self._start = wrap(unwrap(start))
        else:
            self._start = wrap(_native.Network.holding(_arguments.floats(start, "the start", 1)))
        self._recipe = (method, _arguments.options(options), _arguments.count(seed, "seed"))
        self._build()

    def _build(self) -> None:
        method, options, seed = self._recipe
        self._inner = _native.Strategy(method, options, unwrap(self._start), seed)

    def ask(self) -> NDArray[np.float64]:
        """The current generation, as `[members, dimensions]`. It stays the same until `tell`."""
        return self._inner.ask()

    def tell(self, fitness: ArrayLike, descriptors: ArrayLike | None = None) -> None:
        """Moves on to the next generation. After an error nothing has changed.

        Args:
            fitness: One number for each member. Higher is better, and NaN ranks last. For `nsga2`, a row of objectives.
            descriptors: For `map-elites` and `cma-mae`, a row for each member: two numbers from 0 to 1, or one for each of
                the `ranges`.
        """
        places = np.empty((0, 0), np.float32)
        if self._recipe[0].lower() == "nsga2":
            scores = _arguments.doubles(fitness, "the objectives", 2)
        else:
            scores = _arguments.doubles(fitness, "the fitness", 1)[:, None]
        if descriptors is not None:
            places = _arguments.floats(descriptors, "the descriptors", 2)
            if len(places) != self.population:
                raise ValueError(f"the descriptors must have {self.population} rows, and have the shape {places.shape}")
        self._inner.tell(scores, places)

    @property
    def population(self) -> int:
        """The members of this generation. Only `restarts` change their number."""
        return self._inner.size()

    @property
    def best(self) -> Floats:
        """What it would bet on now: the centre of its distribution, or its best member."""
        return self._inner.best()

    @property
    def diversity(self) -> float:
        """The root mean square deviation of its members from their mean."""
        return self._inner.diversity()

    @property
    def stop_reason(self) -> str | None:
        """`converged`, `diverged`, `flat`, `stagnant` or `ill-conditioned` if the search should end, or else `None`."""
        return reason_name(self._inner.stop_reason())

    @property
    def archive(self) -> NDArray[np.float64] | None:
        """The fitness in each cell of its archive, with NaN where there is none. A grid's last axis is the first descriptor."""
        cells = self._inner.archive()
        return None if cells is None else np.reshape(cells, (self._inner.sides() or [-1])[::-1])

    @property
    def qd_score(self) -> float | None:
        """The sum over its archive of how far each elite is above the `floor`."""
        return self._inner.qd_score()

    @property
    def coverage(self) -> float | None:
        """The share of its archive's cells that are filled."""
        archive = self.archive
        return None if archive is None else float(np.mean(~np.isnan(archive)))

    @property
    def elites(self) -> Elites:
        """A copy of the members of its archive or its front. Other strategies have none."""
        numbers, objectives, descriptors, values = self._inner.elites()
        shape = (len(numbers), -1 if len(numbers) else 0)
        return Elites(numbers, objectives.reshape(shape), descriptors.reshape(shape), values.reshape(shape))

    def network(self, values: ArrayLike) -> Network:
        """The network that the search started from, with the `values` of a member or of `best`."""
        return wrap(self._inner.network(unwrap(self._start), _arguments.floats(values, "the values", 1)))

    def __getstate__(self) -> dict[str, Any]:
        return {"version": VERSION, "recipe": self._recipe, "start": self._start, "state": self._inner.state()}

    def __setstate__(self, stored: dict[str, Any]) -> None:
        if stored["version"] > VERSION:
            raise ValueError(
                f"the strategy has format version {stored['version']}, and this neurula reads up to {VERSION}"
            )
        self._recipe, self._start = stored["recipe"], stored["start"]
        self._build()
        self._inner.restore(stored["state"], stored["version"])

    def __repr__(self) -> str:
        return f"<Strategy {self._recipe[0]}: {self.population} members of {len(self.best)} numbers>"
