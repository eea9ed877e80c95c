"""Observations and actions, against Gymnasium's own spaces."""

from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate
from numpy.testing import assert_array_equal

import neurula as nr
from neurula._spaces import decoder, encoder

SPACES = [
    spaces.Box(-1, 2, (3,)),
    spaces.Box(-1, 2, (), np.float64),
    spaces.Box(0, 9, (2, 3), np.uint8),
    spaces.Discrete(3, start=8),
    spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[-1, 0], [5, 1]]),
    spaces.MultiBinary(4),
]
SPACES.append(spaces.Dict({"z": SPACES[3], "a": spaces.Tuple(SPACES)}))


@pytest.mark.parametrize("space", SPACES, ids=repr)
def test_one_value_and_a_batch_pass_as_gymnasium_has_them(space):
    many, (width, encode), (outputs, decode, _) = batch_space(space, 5), encoder(space), decoder(space)
    batch = many.sample()
    expected = np.array([spaces.flatten(space, value) for value in iterate(many, batch)], np.float32)
    assert_array_equal(encode(batch, (5,)), expected)
    assert_array_equal(encode(next(iter(iterate(many, batch))), ()), expected[0])
    assert width == outputs == spaces.flatdim(space)
    # A flat value has the largest output at its choice, and is within a box.
    assert_array_equal(encode(decode(expected), (5,)), expected)
    wild = 100 * np.random.default_rng(0).normal(size=(5, outputs)).astype(np.float32)
    assert many.contains(decode(wild)) and space.contains(decode(wild[0]))


def test_a_policy_clips_and_adds_the_first_value():
    actions = spaces.Dict({"gear": spaces.Discrete(2, start=8), "push": spaces.Box(-1, 1, (1,))})
    env = SimpleNamespace(observation_space=spaces.Box(-9, 9, (1,)), action_space=actions)
    policy = nr.Policy(nr.Network(1, [nr.Linear(3, bias=False)]).with_genome([-1, 1, 2]), env)
    assert policy([3.0]) == {"gear": 9, "push": [1]} and policy([-0.25]) == {"gear": 8, "push": [-0.5]}
    with pytest.raises(ValueError, match=r"shape \(2,\), but its space has \(1,\)"):
        policy([1.0, 2.0])
    with pytest.raises(ValueError, match="4 observations"):
        nr.Policy(nr.Network(1, [nr.Linear(2)]), gymnasium.make("CartPole-v1"))


def test_other_spaces_and_values_outside_theirs_are_refused():
    with pytest.raises(TypeError, match="Text"):
        encoder(spaces.Text(3))
    with pytest.raises(ValueError, match="not in its space"):
        encoder(spaces.Discrete(3, start=8)).encode(1, ())
