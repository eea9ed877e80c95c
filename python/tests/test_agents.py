"""Populations, against loops in f64."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import neurula as nr

RANDOM = np.random.default_rng(2)


def test_each_agent_runs_its_own_genome(backend):
    network = nr.Network(3, [nr.Linear(4, "tanh"), nr.Linear(2)])
    agents = nr.Agents(network, 50, backend=backend)
    assert agents.backend == backend
    assert_array_equal(agents.genomes(), np.tile(network.genome(), (50, 1)))

    genomes, inputs = RANDOM.normal(size=(50, network.genes)), RANDOM.normal(size=(50, 3))
    agents.set_genomes(genomes)
    first, first_bias, second, second_bias = (genomes[:, place] for place in network.layout().values())
    hidden = np.tanh(np.einsum("aoi,ai->ao", first.reshape(50, 4, 3), inputs) + first_bias)
    expected = np.einsum("aoi,ai->ao", second.reshape(50, 2, 4), hidden) + second_bias
    assert_allclose(agents.step(inputs), expected, atol=1e-5)


def test_state_carries_on_until_a_mask_resets_it(backend):
    network = nr.Network(2, [nr.Gru(3)])
    agents, expected = nr.Agents(network, 2, backend=backend), network(np.ones((1, 2, 2)))[0]
    agents.step(np.ones((2, 2)))
    agents.reset([True, False])
    assert_allclose(agents.step(np.ones((2, 2))), expected, atol=1e-6)
    agents.reset()
    assert_allclose(agents.step(np.ones((2, 2))), expected[[0, 0]], atol=1e-6)


def unaligned(values):
    shifted = np.frombuffer(b"\0" + values.astype(np.float32).tobytes(), np.float32, offset=1)
    return shifted.reshape(values.shape)


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        unaligned,
        np.ndarray.tolist,
        lambda values: values.astype(">f4"),
        lambda values: values.astype(np.float16),
        lambda values: values.astype(np.longdouble),
        lambda values: values.astype(np.int8),
        lambda values: values[::-1, ::-1].astype(np.float32)[::-1, ::-1],
        lambda values: np.repeat(values.astype(np.float32), 2, axis=1)[:, ::2],
        lambda values: torch.tensor(values.T, dtype=torch.bfloat16, requires_grad=True).T,
    ],
)
def test_any_layout_and_dtype_is_read_by_its_values(form):
    agents = nr.Agents(nr.Network(3, [nr.Linear(1, bias=False)]).with_genome([1, 10, 100]), 2)
    assert agents.step(form(np.array([[1.0, 2, 3], [4, 5, 6]]))).tolist() == [[321], [654]]


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda agents: agents.step(np.ones((3, 2))), ValueError, r"\[3, 2\], expected \[2, 3\]"),
        (lambda agents: agents.step(np.ones(6)), ValueError, "2 dimensions"),
        (lambda agents: agents.step(np.ones((2, 3), complex)), TypeError, "complex"),
        (lambda agents: agents.step(np.full((2, 3), "1")), TypeError, "real numbers"),
        (lambda agents: agents.step(np.ma.masked_equal(np.eye(2, 3), 1)), TypeError, "masked"),
        (lambda agents: agents.reset([0, 1]), TypeError, "booleans"),
        (lambda agents: agents.reset([True]), ValueError, "1 entries"),
        (lambda agents: agents.genomes([True, False, True]), TypeError, "whole numbers"),
        (lambda agents: agents.genomes([-1]), ValueError, "from 0 to 1"),
        (lambda agents: agents.set_genomes(np.ones((1, 4))), ValueError, r"expected \[2, 4\]"),
        (lambda agents: agents.breed([256, 0], sigma=0.1), ValueError, "255"),
        (lambda agents: agents.breed([1, 0], sigma=0.1, rate=5), ValueError, "rate"),
    ],
)
def test_a_wrong_array_is_refused(call, error, words):
    with pytest.raises(error, match=words):
        call(nr.Agents(nr.Network(3, [nr.Linear(1)]), 2))


def test_children_take_free_rows_and_their_parents_genes(backend):
    agents = nr.Agents(nr.Network(20, [nr.Linear(5)]), 3, backend=backend, random=True)
    agents.grow(4)
    parents, ids = agents.genomes([0, 1]), agents.lineages()["id"]
    born = agents.breed([1, 2, 0, 0], dies=[False, False, True, False], mates=[1, -1, -1, -1], sigma=0)
    assert [rows.tolist() for rows in born] == [[2, 3], [0, 1], [1, -1]]
    crossed, clone = agents.genomes(born.rows)
    assert (crossed == parents).any(axis=0).all() and (crossed == parents).any(axis=1).all()
    assert_array_equal(clone, parents[1])
    assert_array_equal(agents.genomes([False, False, False, True]), [clone])
    assert agents.lineages()[["alive", "mother", "father", "generation"]][2].tolist() == (True, ids[0], ids[1], 1)
    assert agents.counts() == nr.Counts(living=4, births=2, deaths=1, refused=1, faults=0)
