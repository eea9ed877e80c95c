"""Networks and their layers, against PyTorch."""

import copy
import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import neurula as nr

EVERY_KIND = [
    nr.Embedding(11, 8),
    nr.PositionEmbedding(16),
    nr.Normalizer(),
    nr.Decoder(
        nr.Attention(2, key_heads=1, window=3, rope=nr.Rope(), key_norm=nr.RmsNorm()), nr.FeedForward(12), name="d"
    ),
    nr.Residual([nr.LayerNorm(), nr.Mamba(state=4), nr.Decoder(nr.Mamba2(2, 4), nr.Experts(4, 2, 6))]),
    nr.Conv2d((2, 2, 2), 3, 2, padding=1),
    nr.Gru(5),
    nr.Lstm(4),
    nr.Plastic(4, gate=0),
    nr.Topology(4, recurrent=True),
    nr.RmsNorm(),
    nr.Linear(3, "relu"),
    nr.SoftCap(2.0),
    nr.Elementwise("elu", leak=0.5, high=1.0),
    nr.Softmax(),
]


def numbers(*shape):
    return np.random.default_rng(1).normal(size=shape).astype(np.float32)


def test_every_kind_of_layer_builds_saves_and_pickles():
    network, tokens = nr.Network(None, EVERY_KIND, seed=3), [[3, 1, 4, 1, 5]]
    network.save("all.safetensors")
    outputs = network(tokens)
    assert_allclose(outputs.sum(-1), np.ones((1, 5)), atol=1e-6)
    assert "d.self_attn.k_norm.weight" in network.state_dict()
    for same in (nr.load("all.safetensors"), pickle.loads(pickle.dumps(network)), copy.deepcopy(network)):
        assert_array_equal(same(tokens), outputs)
    # The refusal of an unknown kind lists those that Rust has.
    unknown = type("Unknown", (nr.Layer,), {"_KIND": "?"})
    with pytest.raises(ValueError, match="the kinds are") as refusal:
        nr.Network(1, [unknown()])
    kinds = {kind._KIND for kind in nr.Layer.__subclasses__() if kind is not unknown}
    assert kinds == set(str(refusal.value).split("the kinds are ")[1].split(", "))


class Twin(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.eye = torch.nn.Conv2d(2, 3, 3, stride=2, padding=1)
        self.norm = torch.nn.LayerNorm(27)
        self.gru = torch.nn.GRUCell(27, 6)
        self.lstm = torch.nn.LSTMCell(6, 5)
        self.head = torch.nn.Linear(5, 2)

    @torch.no_grad()
    def forward(self, sequences):
        hidden, cells, outputs = None, None, []
        for step in sequences.unbind(1):
            hidden = self.gru(self.norm(self.eye(step.view(-1, 2, 5, 5)).relu().flatten(1)), hidden)
            cells = self.lstm(hidden, cells)
            outputs.append(self.head(cells[0]).tanh())
        return torch.stack(outputs, 1)


def test_state_dicts_go_both_ways():
    eye = nr.Conv2d((2, 5, 5), 3, 3, stride=2, padding=1, activation="relu", name="eye")
    rest = [
        nr.LayerNorm(name="norm"),
        nr.Gru(6, name="gru"),
        nr.Lstm(5, name="lstm"),
        nr.Linear(2, "tanh", name="head"),
    ]
    network, twin, inputs = nr.Network(50, [eye, *rest]), Twin(), torch.from_numpy(numbers(3, 4, 50))
    network.load_state_dict(twin.state_dict())
    assert_allclose(network(inputs), twin(inputs), atol=1e-5)

    network = nr.Network(50, [eye, *rest], seed=5)
    twin.load_state_dict({name: torch.from_numpy(values) for name, values in network.state_dict().items()})
    assert_allclose(network(inputs), twin(inputs), atol=1e-5)


def test_a_genome_is_the_tensors_end_to_end():
    network = nr.Network(2, [nr.Linear(1)]).with_genome([1, 2, 3])
    assert network([[10, 100]]).tolist() == [[213]]
    assert (network.genes, network.layout()) == (3, {"0.weight": slice(0, 2), "0.bias": slice(2, 3)})
    half = nr.Network(2, [nr.Linear(1)], dtype="float16").with_genome([0.1, 0.2, 0.3])
    assert_array_equal(half.genome(), np.array([0.1, 0.2, 0.3], np.float16))


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"0.bias": None}, ValueError, r'lacks \["0.bias"\]'),
        ({"extra": np.ones(1)}, ValueError, r'network lacks \["extra"\]'),
        ({"0.weight": np.ones((2, 3))}, ValueError, r"0.weight.*\[2, 3\], expected \[3, 2\]"),
        ({"0.bias": np.ones(3, np.complex64)}, ValueError, "complex"),
        ({"0.bias": "three"}, TypeError, "0.bias"),
    ],
)
def test_a_state_dict_that_does_not_fit_changes_nothing(change, error, words):
    network = nr.Network(2, [nr.Linear(3)])
    before, other = network.genome(), nr.Network(2, [nr.Linear(3)], seed=1).state_dict() | change
    with pytest.raises(error, match=words):
        network.load_state_dict({name: tensor for name, tensor in other.items() if tensor is not None})
    assert_array_equal(network.genome(), before)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: nr.Network(2, [nr.Linear(3, "tan")]), ValueError, "linear.*`tan`.*`tanh`"),
        (lambda: nr.Network(2, [nr.Linear(-3)]), ValueError, "`outputs` of `Linear`.*-3"),
        (lambda: nr.Linear(3, 8), TypeError, "`activation` of `Linear`"),
        (lambda: nr.Network(3, [nr.Attention(2)]), ValueError, "layer `0`"),
        (lambda: nr.Network(2, [torch.nn.Tanh()]), TypeError, "no layer of neurula"),
        (lambda: nr.Network(2.0, []), TypeError, "inputs"),
        (lambda: nr.Network(2, [nr.Linear(1)], seed=-1), ValueError, "seed"),
        (lambda: nr.Network(2, [nr.Linear(1)]).with_genome([1, 2]), ValueError, "genome"),
        (lambda: nr.Network(None, [nr.Embedding(4, 2)])([[1.5]]), TypeError, "whole numbers"),
        (lambda: nr.Network(None, [nr.Embedding(4, 2)])([[4]]), ValueError, "4"),
        (lambda: nr.load("nothing.safetensors"), FileNotFoundError, "nothing.safetensors"),
        (lambda: nr.Network(2, [nr.Linear(1)]).save("/dev/null/a.safetensors"), OSError, "a.safetensors"),
        (lambda: nr.Agents(nr.Network(2000, [nr.Linear(2000)]), 10**6, backend="cpu"), MemoryError, "agents"),
    ],
)
def test_a_mistake_gets_the_usual_exception_with_its_cause(call, error, words):
    with pytest.raises(error, match=words):
        call()
