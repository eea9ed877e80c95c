"""Gymnasium's spaces as the numbers that a network takes and gives.

Both directions work on one value or on a vector environment's batch of them, whose shape is the `lead`.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from ._arguments import Floats

Lead = tuple[int, ...]


class Encoder(NamedTuple):
    """Makes a new array of `width` numbers from an observation, in the order of `gymnasium.spaces.flatten`."""

    width: int
    encode: Callable[[Any, Lead], Floats]


class Decoder(NamedTuple):
    """Makes an action from `width` outputs."""

    width: int
    decode: Callable[[Floats], Any]
    #: The least and the most of each output, if all that `decode` does is to keep them within those.
    bounds: tuple[list[float], list[float]] | None = None


def _parts(space: spaces.Space[Any], role: str) -> dict[Any, spaces.Space[Any]]:
    if isinstance(space, spaces.Dict):
        return dict(space.spaces)
    if isinstance(space, spaces.Tuple):
        return dict(enumerate(space.spaces))
    raise TypeError(
        f"{role} cannot be in {space!r}; the spaces are Box, Discrete, MultiDiscrete, MultiBinary, Dict and Tuple"
    )


def _choices(space: "spaces.Discrete[Any] | spaces.MultiDiscrete[Any]") -> tuple[list[int], list[int]]:
    """The number of values and the first value of each choice."""
    counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return np.ravel(counts).tolist(), np.ravel(space.start).tolist()


def _flat(shape: tuple[int, ...], dtype: type[np.generic], observation: Any, lead: Lead) -> Any:
    values = np.array(observation, dtype, order="C")
    if values.shape != lead + shape:
        raise ValueError(f"an observation has the shape {values.shape}, but its space has {lead + shape}")
    return values if len(shape) == 1 else values.reshape(*lead, -1)


def encoder(space: spaces.Space[Any]) -> Encoder:
    """A box is laid flat, and a choice becomes a one among zeros."""
    shape = space.shape or ()
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return Encoder(math.prod(shape), partial(_flat, shape, np.float32))
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts, starts = _choices(space)
        owners = np.repeat(np.arange(len(counts)), counts)
        values = np.concatenate([start + np.arange(count) for count, start in zip(counts, starts, strict=True)])

        def one_hot(observation: Any, lead: Lead) -> Floats:
            marks = _flat(shape, np.int64, observation, lead)[..., owners] == values
            if marks.sum() != math.prod(lead) * len(counts):
                raise ValueError(f"the observation {observation} is not in its space, {space}")
            return np.array(marks, np.float32, order="C")

        return Encoder(len(values), one_hot)
    parts = {key: encoder(part) for key, part in _parts(space, "an observation").items()}
    return Encoder(
        sum(part.width for part in parts.values()),
        lambda observation, lead: np.concatenate(
            [part.encode(observation[key], lead) for key, part in parts.items()], -1
        ),
    )


def _box(space: spaces.Box) -> Decoder:
    low, high, shape, dtype = space.low.ravel(), space.high.ravel(), space.shape, space.dtype
    if len(shape) == 1 and dtype == np.float32:
        return Decoder(
            len(low), lambda outputs: np.minimum(np.maximum(outputs, low), high), (low.tolist(), high.tolist())
        )

    def decode(outputs: Floats) -> Any:
        values = np.clip(outputs if np.issubdtype(dtype, np.floating) else np.rint(outputs), low, high)
        return values.astype(dtype).reshape(outputs.shape[:-1] + shape)

    return Decoder(len(low), decode)


def _split(widths: list[int]) -> list[slice]:
    return [slice(end - width, end) for width, end in zip(widths, np.cumsum(widths).tolist(), strict=True)]


def decoder(space: spaces.Space[Any]) -> Decoder:
    """A box's outputs are clipped to its range, a choice is its largest output, and a bit is set by one above 0."""
    shape, dtype = space.shape or (), space.dtype
    if isinstance(space, spaces.Box):
        return _box(space)
    if isinstance(space, spaces.MultiBinary):
        return Decoder(
            math.prod(shape), lambda outputs: (outputs > 0).astype(dtype).reshape(outputs.shape[:-1] + shape)
        )
    if isinstance(space, spaces.Discrete):
        start = space.start
        return Decoder(int(space.n), lambda outputs: (outputs.argmax(-1) + start).astype(dtype))
    if isinstance(space, spaces.MultiDiscrete):
        counts, starts = _choices(space)
        groups = _split(counts)

        def choose(outputs: Floats) -> Any:
            chosen = np.stack([outputs[..., group].argmax(-1) for group in groups], -1) + starts
            return chosen.astype(dtype).reshape(outputs.shape[:-1] + shape)

        return Decoder(sum(counts), choose)
    parts = {key: decoder(part) for key, part in _parts(space, "an action").items()}
    widths = [part.width for part in parts.values()]
    places = dict(zip(parts, _split(widths), strict=True))

    def assemble(outputs: Floats) -> Any:
        actions = {key: part.decode(outputs[..., places[key]]) for key, part in parts.items()}
        return actions if isinstance(space, spaces.Dict) else tuple(actions.values())

    return Decoder(sum(widths), assemble)


def codecs(env: Any) -> tuple[Encoder, Decoder]:
    """Those of an environment, or of each one in a vector environment."""
    if hasattr(env, "single_observation_space"):
        return encoder(env.single_observation_space), decoder(env.single_action_space)
    return encoder(env.observation_space), decoder(env.action_space)
