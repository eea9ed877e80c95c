"""A network with its weights, and the graph that it has in a `Topology` layer."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from . import _arguments, _native
from ._arguments import Floats
from ._layers import Layer, describe

Backend = Literal["auto", "cpu", "gpu"]


class Node(NamedTuple):
    """It gives `activation(bias + response * aggregation(weight * source))`. The outputs have the ids from 0 up."""

    id: int
    activation: str
    aggregation: str
    bias: float
    response: float


class Link(NamedTuple):
    """From a node's id, or from -1 for the first input and -2 for the second, to a node's id."""

    source: int
    target: int
    weight: float
    is_enabled: bool


class Wiring(NamedTuple):
    """Its nodes and links, and the mutations in its line that were left out for lack of room or to avoid a cycle."""

    nodes: list[Node]
    links: list[Link]
    full: int
    cycles: int


class Network:
    """Layers in a row, with their weights. It can be pickled.

    Args:
        inputs: The numbers that it takes at each step, or `None` for token ids.
        layers: Each is as wide as its options say, and takes what the one before it gives.
        seed: Of the first weights.
        dtype: How the weights are stored: `f32`, `f16` or `bf16`. Arithmetic is always in f32.
    """

    def __init__(self, inputs: int | None, layers: Sequence[Layer], *, seed: int = 0, dtype: str = "f32") -> None:
        inputs = None if inputs is None else _arguments.count(inputs, "inputs")
        built = _native.Network.build(
            inputs, _arguments.options(describe(list(layers))), _arguments.count(seed, "seed")
        )
        self._become(built.converted(_arguments.dtype_name(dtype)))

    def _become(self, inner: _native.Network) -> None:
        self._inner = inner
        self._models: dict[str, _native.Model] = {}

    @property
    def inputs(self) -> int | None:
        """The numbers that it takes at each step, or `None` if it takes a token id."""
        return self._inner.inputs

    @property
    def outputs(self) -> int:
        """The numbers that it gives at each step."""
        return self._inner.outputs

    @property
    def genes(self) -> int:
        """The length of its genome."""
        return sum(end - start for _, start, end in self._inner.layout())

    @property
    def provenance(self) -> dict[str, Any] | None:
        """A champion's `task` and `seed`. That of a `Dataset` also has `columns`, with `features`, `target` and `classes`."""
        provenance: dict[str, Any] | None = json.loads(self._inner.provenance())
        return provenance and {key: value for key, value in provenance.items() if key != "version"}

    def layout(self) -> dict[str, slice]:
        """Where each tensor lies in the genome."""
        return {name: slice(start, end) for name, start, end in self._inner.layout()}

    def genome(self) -> Floats:
        """A copy of all its tensors, end to end."""
        return self._inner.genome()

    def with_genome(self, genome: ArrayLike) -> "Network":
        """A network with the same layers and this genome, rounded to each tensor's dtype."""
        return wrap(self._inner.with_genome(_arguments.floats(genome, "the genome", 1)))

    def wiring(self, layer: str) -> Wiring:
        """The graph of the `Topology` layer with this name. For an agent's, ask the network `with_genome`."""
        graph = json.loads(self._inner.wiring(layer))
        links = [Link(link["from"], link["to"], link["weight"], link["is_enabled"]) for link in graph["links"]]
        return Wiring([Node(**node) for node in graph["nodes"]], links, **graph["skipped"])

    def state_dict(self) -> dict[str, Floats]:
        """Copies of its tensors in f32, with PyTorch's names and layouts."""
        return dict(self._inner.state_dict())

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Takes over the values of numpy arrays or PyTorch tensors. After an error nothing has changed."""
        self._become(self._inner.with_state_dict(_arguments.tensors(state_dict)))

    def frozen(self, layers: str | Iterable[str]) -> "Network":
        """The same network, in which no mutation or strategy changes the layers of these names."""
        return wrap(self._inner.frozen(_arguments.names(layers)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes its layers and weights to one `.safetensors` or `.gguf` file, atomically."""
        self._inner.save(path)

    def __call__(self, inputs: ArrayLike, *, backend: Backend = "auto") -> Floats:
        """Runs a batch from a clean state.

        `[batch, inputs]` gives `[batch, outputs]`. Sequences `[batch, steps, inputs]`, or token ids `[batch, steps]`, give
        `[batch, steps, outputs]`.
        """
        if backend not in self._models:
            self._models[backend] = _native.Model(self._inner, backend)
        model = self._models[backend]
        if self.inputs is None:
            return model.forward_tokens(_arguments.integers(inputs, "the token ids", 2, 0, 2**32 - 1, np.uint32))
        numbers = _arguments.floats(inputs, "the input", None)
        if numbers.ndim not in (2, 3):
            raise ValueError(
                f"the input must be [batch, inputs] or [batch, steps, inputs], not of shape {numbers.shape}"
            )
        return model.forward(numbers) if numbers.ndim == 3 else model.forward(numbers[:, None])[:, 0]

    def __getstate__(self) -> bytes:
        return self._inner.to_bytes()

    def __setstate__(self, saved: bytes) -> None:
        self._become(_native.Network.from_bytes(saved))

    def __repr__(self) -> str:
        kinds = self._inner.kinds()
        layers = ", ".join(kinds) if len(kinds) <= 8 else f"{len(kinds)} layers"
        return f"<Network from {self.inputs or 'tokens'} to {self.outputs}: {layers}; {self.genes:,} genes>"


def wrap(inner: _native.Network) -> Network:
    """The `Network` of one that the extension has made."""
    network = Network.__new__(Network)
    network._become(inner)
    return network


def unwrap(network: Network) -> _native.Network:
    """The inverse of `wrap`."""
    if not isinstance(network, Network):
        raise TypeError(f"the network must be a `neurula.Network`, not {type(network).__name__}")
    return network._inner


def load(
    source: str | os.PathLike[str], *, elite: int | None = None, adapter: str | os.PathLike[str] | None = None
) -> Network:
    """Loads a file that neurula saved, a run's champion from its folder, a GGUF, a Hugging Face folder or a hub id.

    An ONNX policy loads too, and so does the JSON of neat-python's `export_network_json`. With a run's folder, `elite`
    chooses a member of its archive.csv or front.csv by its number. `adapter` is a PEFT adapter to merge into the model.
    """
    if elite is not None:
        if adapter is not None:
            raise TypeError("an elite takes no `adapter`")
        return wrap(_native.Network.load_elite(source, _arguments.count(elite, "`elite`")))
    return wrap(_native.Network.load(source, adapter))
