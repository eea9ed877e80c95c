"""A population whose members are the rows of arrays."""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _arguments, _native
from ._arguments import Floats
from ._network import Backend, Network, unwrap

CROSSOVERS = {"uniform": "Uniform", "point": "Point", "per-layer": "PerLayer", "blend": "Blend"}
LINEAGE = np.dtype([(name, np.uint64) for name in ("alive", "id", "mother", "father", "generation", "birth_tick")])


class Children(NamedTuple):
    """The rows of the newborns of one breeding, and of their parents. A child with no father has -1."""

    rows: NDArray[np.int64]
    mothers: NDArray[np.int64]
    fathers: NDArray[np.int64]


class Counts(NamedTuple):
    """How many live, and the births, deaths, births that found no row and litters that found no mate so far."""

    living: int
    births: int
    deaths: int
    refused: int
    faults: int


class Agents:
    """Agents of one network, each with a genome and a recurrent state of its own. `len` gives the number of rows.

    Args:
        network: Its layers are every agent's.
        count: The number of rows, each of which gets an agent.
        backend: `cpu` and `gpu` pin. `auto` takes whichever is faster for this many, but never a software GPU.
        random: Whether each starts with a random genome, from the network's seed, and not with the network's weights.
    """

    def __init__(self, network: Network, count: int, *, backend: Backend = "auto", random: bool = False) -> None:
        self._inner = _native.Agents(unwrap(network), _arguments.count(count, "count"), backend, random)

    def __len__(self) -> int:
        return self._inner.capacity()

    def __repr__(self) -> str:
        return f"<Agents: {self.counts().living:,} in {len(self):,} rows on the {self.backend}>"

    def __reduce__(self) -> Any:
        raise TypeError("`Agents` cannot be pickled; keep their network and their `genomes()`")

    @property
    def backend(self) -> Literal["cpu", "gpu"]:
        """Where they run."""
        return "gpu" if self._inner.is_on_gpu() else "cpu"

    def step(self, inputs: ArrayLike) -> Floats:
        """Takes `[rows, inputs]` to `[rows, outputs]`, with zeros for empty rows. Each agent's state carries on."""
        return self._inner.step(_arguments.floats(inputs, "the input", 2))

    def reset(self, mask: ArrayLike | None = None) -> None:
        """Clears the state of the rows where the boolean `mask` is true, or of all."""
        self._inner.reset(np.ones(len(self), np.uint8) if mask is None else _arguments.mask(mask, "the mask"))

    def _rows(self, rows: ArrayLike | None) -> NDArray[np.uintp]:
        if rows is None:
            return np.arange(len(self), dtype=np.uintp)
        if np.asarray(rows).dtype == bool and np.shape(rows) == (len(self),):
            rows = np.flatnonzero(rows)
        return _arguments.integers(rows, "rows", 1, 0, len(self) - 1, np.uintp)

    def genomes(self, rows: ArrayLike | None = None) -> Floats:
        """`[rows, genes]` for these rows, for those of a boolean mask, or for all. None of them may be empty."""
        return self._inner.genomes(self._rows(rows))

    def learned(self, rows: ArrayLike | None = None) -> Floats:
        """As `genomes`, with what `Plastic` layers have learned. Set those before breeding, and children start from them."""
        return self._inner.learned(self._rows(rows))

    def set_genomes(self, genomes: ArrayLike, rows: ArrayLike | None = None) -> None:
        """Gives these rows, or all, the genomes `[rows, genes]`. An agent keeps its state, and an empty row gets a founder."""
        self._inner.set_genomes(self._rows(rows), _arguments.floats(genomes, "the genomes", 2))

    def grow(self, capacity: int) -> None:
        """Adds empty rows, so that there are `capacity` in all."""
        self._inner.grow(_arguments.count(capacity, "capacity"))

    def breed(
        self,
        children: ArrayLike,
        *,
        sigma: float,
        dies: ArrayLike | None = None,
        mates: ArrayLike | None = None,
        rate: float = 1.0,
        layers: str | Iterable[str] | None = None,
        crossover: Literal["uniform", "point", "per-layer", "blend"] = "uniform",
    ) -> Children:
        """Has some agents breed and some die. Children take the free rows in order, and start with a clean state.

        Args:
            children: For each row, how many children it has, up to 255. Booleans count as 0 and 1.
            sigma: The deviation of the noise on a child's genes.
            dies: For each row, whether it dies. It can still be a parent now.
            mates: For each row, the row of its children's father, or -1 for none.
            rate: The chance that a gene mutates.
            layers: The names of the only layers that mutate.
            crossover: How a child with a father mixes its parents' genes.
        """
        if crossover not in CROSSOVERS:
            raise ValueError(f"the crossovers are {', '.join(CROSSOVERS)}, not `{crossover}`")
        litters, rows = np.asarray(children), len(self)
        litters = litters.astype(np.uint8) if litters.dtype == bool else litters
        fates: dict[str, NDArray[Any]] = {
            "dies": np.zeros(rows, np.uint8) if dies is None else _arguments.mask(dies, "dies"),
            "children": _arguments.integers(litters, "children", 1, 0, 255, np.int64),
            "mates": np.full(rows, -1)
            if mates is None
            else _arguments.integers(mates, "mates", 1, -1, rows - 1, np.int64),
        }
        for name, column in fates.items():
            if len(column) != rows:
                raise ValueError(f"{name} has {len(column)} entries, but there are {rows} rows")
        mutation = {"scale": sigma, "rate": rate, "layers": None if layers is None else _arguments.names(layers)}
        variation = _arguments.options([mutation, CROSSOVERS[crossover]])
        return Children(*self._inner.breed(np.stack(list(fates.values()), axis=1), variation).reshape(-1, 3).T)

    def lineages(self) -> NDArray[np.void]:
        """A record for each row, with `alive`, `id`, the ids of `mother` and `father`, `generation` and `birth_tick`.

        What a row lacks is 0. The tick of birth counts the breedings.
        """
        records = self._inner.lineages().view(LINEAGE)
        return records.astype([(name, bool if name == "alive" else np.uint64) for name in LINEAGE.names or ()])

    def counts(self) -> Counts:
        """How many live, and what all breedings so far have done."""
        return Counts(*self._inner.counts())
