"""Ask and tell."""

import pickle
import typing
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import neurula as nr

METHODS = typing.get_args(nr._strategy.Method)
STORED = Path(__file__).parents[2] / "tests/compatibility/stored"


def advance(search, generations):
    for _ in range(generations):
        members = search.ask()
        search.tell(-np.square(members - 0.7).sum(axis=1), members[:, :2].clip(0, 1))


def test_the_methods_are_those_of_rust():
    with pytest.raises(ValueError, match=f"the strategies are {', '.join(METHODS)}$"):
        nr.Strategy("annealing", [0.0])


@pytest.mark.parametrize("method", sorted(set(METHODS) - {"neat", "nsga2"}))
def test_a_pickle_goes_on_exactly_and_finds_the_bottom_of_a_bowl(method):
    unbroken, broken = (nr.Strategy(method, [0.1] * 4, seed=1) for _ in range(2))
    advance(unbroken, 120)
    for _ in range(3):
        advance(broken, 40)
        broken = pickle.loads(pickle.dumps(broken))
    assert_array_equal(broken.ask(), unbroken.ask())
    assert_allclose(broken.best, 0.7, atol=0.06)


def test_a_pickle_of_version_1_opens():
    """The file has a strategy and a network, and their values when they were stored."""
    search, best, network, genome = pickle.loads((STORED / "strategy.pickle").read_bytes())
    assert search.best.tolist() == best and network.genome().tolist() == genome
    advance(search, 100)
    assert_allclose(search.best, 0.7, atol=1e-3)


def test_a_network_is_searched_without_its_frozen_layers():
    network = nr.Network(2, [nr.Linear(3), nr.Linear(1)]).frozen("0")
    search = nr.Strategy("cma", network, sigma=np.float32(0.5), population=np.int64(6))
    member = search.ask()[5]
    assert_allclose(search.network(member).genome(), [*network.genome()[:9], *member], rtol=1e-6)


def test_it_says_when_to_stop_and_shows_its_archive():
    search = nr.Strategy("map-elites", [0.0], population=2, cells=2)
    for _ in range(10):
        assert search.stop_reason is None
        search.tell([3, 3], [[0.1, 0.1]] * 2)
    assert search.stop_reason == "flat"
    assert_array_equal(search.archive, [[3, np.nan], [np.nan, np.nan]])


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: nr.Strategy("cma", [0.0], sigm=1), "`sigm`"),
        (lambda: nr.Strategy("cma", [0.0], elites=1), "`elites` is not an option"),
        (lambda: nr.Strategy("cma", [0.0], sigma=np.nan), "`sigma` must be finite"),
        (lambda: nr.Strategy("cma", [np.inf]), "infinity"),
        (lambda: nr.Strategy("cma", []), "nothing to evolve"),
        (lambda: nr.Strategy("cma", np.zeros((2, 2))), "1 dimension"),
        (lambda: nr.Strategy("ars", [0.0], population=4).tell([1, 2]), "2 fitnesses for 4"),
        (lambda: nr.Strategy("ars", [0.0], population=2).tell([[1], [2]]), "1 dimension"),
        (lambda: nr.Strategy("ars", [0.0], population=2).tell([np.nan] * 2), "every fitness is NaN"),
    ],
)
def test_a_mistake_is_named(call, words):
    with pytest.raises(ValueError, match=words):
        call()
