"""Graphs of an agent's own and weights that learn, against loops in numpy."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import neurula as nr

CASES = [[0, 0], [0, 1], [1, 0], [1, 1]]


def output(wiring, inputs, node=0):
    """Of a feed-forward wiring of sums and tanh."""
    if node < 0:
        return inputs[-1 - node]
    links = [link for link in wiring.links if link.target == node and link.is_enabled]
    (own,) = (own for own in wiring.nodes if own.id == node)
    total = sum(link.weight * output(wiring, inputs, link.source) for link in links)
    return np.tanh(2.5 * (own.bias + own.response * total))


def test_agents_grow_graphs_of_their_own_and_run_them(backend):
    network = nr.Network(3, [nr.Topology(1, max_nodes=4, rewiring={"add_node": 0.5})])
    agents, is_even = nr.Agents(network, 16, backend=backend), np.arange(16) % 2 == 0
    for turn in range(30):
        agents.breed(is_even ^ (turn % 2 == 0), dies=is_even ^ (turn % 2 == 1), sigma=0.1)
    wirings = [network.with_genome(genome).wiring("0") for genome in agents.genomes()]
    inputs = np.random.default_rng(1).normal(size=(16, 3))
    assert_allclose(agents.step(inputs)[:, 0], list(map(output, wirings, inputs)), atol=1e-5)
    assert len({len(wiring.links) for wiring in wirings}) > 1
    assert max(len(wiring.nodes) for wiring in wirings) == 4 and any(wiring.full for wiring in wirings)


def test_neat_solves_xor_and_its_pickle_goes_on_exactly():
    search = nr.Strategy("neat", nr.Network(2, [nr.Topology(1, activations=["sigmoid"])]), seed=1)
    for generation in range(150):
        members = search.ask()
        if generation % 10 == 5:
            search = pickle.loads(pickle.dumps(search))
            assert_array_equal(search.ask(), members)
        errors = [np.abs(search.network(member)(CASES)[:, 0] - [0, 1, 1, 0]) for member in members]
        search.tell([-error.sum() for error in errors])
        if any(error.max() < 0.5 for error in errors):
            return
    pytest.fail("no member is right in all four cases")


def test_the_usual_graph_reaches_actions_beyond_one():
    champion = nr.evolve("Pendulum-v1", strategy="neat", generations=1, population=8, workers=1).champion
    assert np.abs(champion(np.random.default_rng(1).normal(0, 100, (8, 3)))).max() > 2


def test_a_damaged_graph_is_refused_by_name():
    network = nr.Network(2, [nr.Topology(1, name="brain")])
    genome = network.genome()
    genome[2 * 6 + 2] = 9
    with pytest.raises(ValueError, match="brain.wiring.*ends at no node"):
        network.with_genome(genome)
    with pytest.raises(ValueError, match="brain.wiring.*ends at no node"):
        nr.Agents(network, 1).set_genomes([genome])
    with pytest.raises(ValueError, match="brain.wiring.*use the strategy `neat`"):
        nr.Strategy("cma", network)


def test_plastic_weights_follow_their_rule_until_a_reset():
    network = nr.Network(3, [nr.Plastic(2, bias=False, limit=0.6)], seed=2)
    agents, tensors = nr.Agents(network, 1), network.state_dict()
    weight, (eta, a, b, c, d) = tensors["0.innate"].astype(float), tensors["0.rule"].swapaxes(0, 1)
    for pre in np.random.default_rng(1).normal(size=(20, 3)):
        post = np.tanh(weight @ pre)[:, None]
        assert_allclose(agents.step([pre])[0], post[:, 0], atol=1e-5)
        weight = (weight + eta * (a * pre * post + b * pre + c * post + d)).clip(-0.6, 0.6)
    assert_allclose(agents.learned()[0, :6], weight.ravel(), atol=1e-5)
    agents.reset()
    assert_array_equal(agents.learned(), [network.genome()])
