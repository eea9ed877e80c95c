"""The kinds of layer. Each only records its options, which a `Network` checks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Literal

from ._arguments import count

Activation = Literal["identity", "relu", "tanh", "sigmoid", "silu", "gelu", "gelu_tanh", "softplus", "elu"]
Options = dict[str, Any]


@dataclass(frozen=True)
class Layer:
    """What all layers have.

    The tensors of a layer are called `name.weight` and so on. The default name is the layer's position, as in PyTorch's
    `Sequential`.
    """

    _KIND: ClassVar[str]
    name: str = field(default="", kw_only=True, repr=False)

    def __post_init__(self) -> None:
        for own in fields(self):
            value, what = getattr(self, own.name), f"`{own.name}` of `{type(self).__name__}`"
            if own.type in (int, int | None) and value is not None:
                count(value, what)
            if own.type in (str, Activation) and not isinstance(value, str):
                raise TypeError(f"{what} must be a name, not {value!r}; a layer is not told the width of its input")

    def _options(self) -> Options:
        """As a saved network has them."""
        return {own.name: getattr(self, own.name) for own in fields(self) if own.name != "name"} | {"weights": {}}

    def _nested(self) -> Sequence["Layer"]:
        return ()


def describe(layers: Sequence[Layer]) -> list[Options]:
    """What the extension builds `layers` from."""
    for layer in layers:
        if not isinstance(layer, Layer) or type(layer) is Layer:
            raise TypeError(f"{layer!r} is no layer of neurula, such as `Linear(8)`")
    return [
        {"kind": layer._KIND, "name": layer.name, "options": layer._options(), "layers": describe(layer._nested())}
        for layer in layers
    ]


def _norm_options(norm: "RmsNorm | None") -> Options | None:
    if not isinstance(norm, RmsNorm | None):
        raise TypeError(f"a norm within a layer must be an `RmsNorm`, not {norm!r}")
    return None if norm is None else norm._options()


@dataclass(frozen=True)
class Linear(Layer):
    """PyTorch's `Linear`, followed by an activation."""

    _KIND = "linear"
    outputs: int
    activation: Activation = "identity"
    bias: bool = True


@dataclass(frozen=True)
class Gru(Layer):
    """PyTorch's `GRUCell`. Each agent keeps its last output."""

    _KIND = "gru"
    hidden: int


@dataclass(frozen=True)
class Lstm(Layer):
    """PyTorch's `LSTMCell`. Each agent keeps its last output and its cell."""

    _KIND = "lstm"
    hidden: int


@dataclass(frozen=True)
class Plastic(Layer):
    """A linear layer whose every weight then moves by its own `eta * (A*pre*post + B*pre + C*post + D)`, within `limit`.

    The output with the number `gate` multiplies every change. What an agent has learned is its state.
    """

    _KIND = "plastic"
    outputs: int
    activation: Activation = "tanh"
    bias: bool = True
    gate: int | None = None
    limit: float = 3.0


@dataclass(frozen=True)
class Topology(Layer):
    """A graph of nodes and links that is each agent's own, and that mutation grows and prunes.

    The functions have neat-python's names, and a new node gets the first of each. `rewiring` sets the chances of
    `add_node`, `remove_node`, `add_link`, `remove_link`, `toggle_link` and `change_activation`.
    """

    _KIND = "topology"
    outputs: int
    recurrent: bool = False
    max_nodes: int | None = None
    max_links: int | None = None
    activations: Sequence[str] = ("tanh",)
    aggregations: Sequence[str] = ("sum",)
    rewiring: Mapping[str, float] = field(default_factory=dict, hash=False)

    def _options(self) -> Options:
        return super()._options() | {"rewiring": dict(self.rewiring)}


@dataclass(frozen=True)
class Mamba(Layer):
    """The `MambaMixer` of transformers, whose convolution sees `taps` steps. It is as wide as its input."""

    _KIND = "mamba"
    state: int = 16
    expand: int = 2
    taps: int = 4
    step_rank: int | None = None
    bias: bool = False
    convolution_bias: bool = True


@dataclass(frozen=True)
class Mamba2(Layer):
    """The `Mamba2Mixer` of transformers, whose convolution sees `taps` steps. It is as wide as its input."""

    _KIND = "mamba2"
    heads: int
    head_size: int
    groups: int = 1
    state: int = 16
    taps: int = 4
    least_step: float = 0.0
    most_step: float | None = None
    epsilon: float = 1e-5
    bias: bool = False
    convolution_bias: bool = True


@dataclass(frozen=True)
class RmsNorm(Layer):
    """`x / sqrt(mean(x**2) + epsilon) * (offset + weight)`"""

    _KIND = "rms_norm"
    epsilon: float = 1e-5
    offset: float = 0.0
    weight: bool = True


@dataclass(frozen=True)
class LayerNorm(Layer):
    """PyTorch's `LayerNorm`."""

    _KIND = "layer_norm"
    epsilon: float = 1e-5
    bias: bool = True


@dataclass(frozen=True)
class Rope:
    """Rotary position embedding for `Attention`, on the first `width` elements of each head or else on all."""

    base: float = 10_000.0
    width: int | None = None


@dataclass(frozen=True)
class Attention(Layer):
    """Multi-head self-attention, or with fewer `key_heads` grouped-query attention. It is as wide as its input.

    Each agent keeps the keys and values of all its steps, or of the last `window`.
    """

    _KIND = "attention"
    heads: int
    key_heads: int | None = None
    head_size: int | None = None
    window: int | None = None
    causal: bool = True
    bias: bool = False
    rope: Rope | None = None
    query_norm: RmsNorm | None = None
    key_norm: RmsNorm | None = None
    scale: float | None = None
    soft_cap: float | None = None

    def _options(self) -> Options:
        if not isinstance(self.rope, Rope | None):
            raise TypeError(f"`rope` must be a `Rope`, not {self.rope!r}")
        options = super()._options()
        norms = [_norm_options(options.pop("query_norm")), _norm_options(options.pop("key_norm")), None]
        return options | {
            "key_heads": self.heads if self.key_heads is None else self.key_heads,
            "output_bias": self.bias,
            "joined": False,
            "norms": norms,
            "rope": self.rope and {"base": self.rope.base, "width": self.rope.width, "amplitude": 1.0},
        }


@dataclass(frozen=True)
class FeedForward(Layer):
    """`down(activation(gate(x)) * up(x))` or, if not `gated`, `down(activation(up(x)))`. It is as wide as its input."""

    _KIND = "feed_forward"
    inner: int
    gated: bool = True
    activation: Activation = "silu"
    bias: bool = False


@dataclass(frozen=True)
class Experts(Layer):
    """A mixture of gated feed-forward blocks, of which each step runs the `chosen` best. It is as wide as its input."""

    _KIND = "experts"
    experts: int
    chosen: int
    inner: int
    normalized: bool = True
    activation: Activation = "silu"


@dataclass(frozen=True)
class Decoder(Layer):
    """A transformer block: two residual branches, with a copy of `norm` before or after each.

    With a name, its parts are called `name.self_attn`, `name.mlp` and so on, as in transformers.
    """

    _KIND = "decoder"
    attention: Layer
    feed_forward: Layer
    norm: Layer = field(default_factory=RmsNorm)
    norms_before: bool = True
    norms_after: bool = False

    def _options(self) -> Options:
        return {"norms_before": self.norms_before, "norms_after": self.norms_after}

    def _nested(self) -> Sequence[Layer]:
        return (self.attention, self.feed_forward, self.norm)


@dataclass(frozen=True)
class Residual(Layer):
    """Its input plus the output of `layers`."""

    _KIND = "residual"
    layers: Sequence[Layer]

    def _options(self) -> Options:
        return {"weights": {}}

    def _nested(self) -> Sequence[Layer]:
        return self.layers


@dataclass(frozen=True)
class Conv2d(Layer):
    """PyTorch's `Conv2d` with a square kernel, followed by an activation.

    `image` is the input's (channels, height, width). The input and the output are both laid flat in that order.
    """

    _KIND = "conv2d"
    image: tuple[int, int, int]
    outputs: int
    kernel: int
    stride: int = 1
    padding: int = 0
    dilation: int = 1
    activation: Activation = "identity"

    def _options(self) -> Options:
        options = super()._options()
        sliding = {name: [options.pop(name)] * 2 for name in ("stride", "padding", "dilation")}
        return options | {"sliding": sliding}


@dataclass(frozen=True)
class Embedding(Layer):
    """A vector for each token id, times `scale`. It is the first layer of a network whose `inputs` are `None`."""

    _KIND = "embedding"
    vocabulary: int
    width: int
    scale: float = 1.0


@dataclass(frozen=True)
class PositionEmbedding(Layer):
    """Adds a vector for the number of steps that the agent has taken, which must stay below `positions`."""

    _KIND = "position_embedding"
    positions: int


@dataclass(frozen=True)
class Normalizer(Layer):
    """`(x - mean) * scale`, with statistics that are saved and never mutated. As the first layer, `evolve` fits it."""

    _KIND = "normalizer"


@dataclass(frozen=True)
class Elementwise(Layer):
    """Applies an activation, multiplies negative results by `leak` and all by `scale`, and clips them to `low` and `high`."""

    _KIND = "elementwise"
    activation: Activation = "identity"
    leak: float = 1.0
    scale: float = 1.0
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class SoftCap(Layer):
    """`cap * tanh(x / cap)`"""

    _KIND = "soft_cap"
    cap: float


@dataclass(frozen=True)
class Softmax(Layer):
    """A softmax over the whole input."""

    _KIND = "softmax"
