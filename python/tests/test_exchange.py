"""ONNX both ways beside onnxruntime and PyTorch, a round trip with Stable-Baselines3, and adapters beside peft."""

import copy
import json
import warnings

import gymnasium
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

import neurula as nr

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::torch.jit.TracerWarning", "ignore:::torch"
)

ACTIVATIONS = [
    "tanh",
    "sigmoid",
    "clamped",
    "identity",
    "relu",
    "lelu",
    "elu",
    "selu",
    "softplus",
    "sin",
    "gauss",
    "hat",
    "abs",
    "square",
    "cube",
    "exp",
    "log",
    "inv",
]
AGGREGATIONS = ["sum", "product", "max", "min", "maxabs", "mean", "median"]


def steps_in_onnxruntime(path, inputs):
    onnx.checker.check_model(path, full_check=True)
    session, outputs = onnxruntime.InferenceSession(path), []
    states = {port.name: np.zeros((len(inputs), port.shape[1]), np.float32) for port in session.get_inputs()[1:]}
    assert list(states) == [f"state_{number}" for number in range(len(states))]
    for step in inputs.swapaxes(0, 1):
        output, *kept = session.run(["output", *(f"next_{name}" for name in states)], {"input": step} | states)
        states = dict(zip(states, kept, strict=True))
        outputs.append(output)
    return np.stack(outputs, 1)


def assert_exports(network, inputs):
    network.save("out.onnx")
    for batch in (1, len(inputs)):
        given = inputs[:batch] if inputs.ndim == 3 else inputs[:batch, :, None]
        np.testing.assert_allclose(steps_in_onnxruntime("out.onnx", given), network(inputs[:batch]), 1e-4, 1e-4)
    assert nr.diff(network, "out.onnx").identical


@pytest.mark.parametrize(
    "layers",
    [
        [nr.Normalizer(), *(nr.Linear(8, own) for own in nr._layers.Activation.__args__), nr.Linear(2, bias=False)],
        [nr.Gru(5), nr.Lstm(3)],
        [nr.Residual([nr.RmsNorm(), nr.Mamba(state=3)]), nr.LayerNorm(), nr.Mamba(taps=1)],
        [nr.Mamba2(4, 4, groups=2, state=3)],
        [
            nr.Attention(2, window=5, rope=nr.Rope(100.0)),
            nr.Attention(4, key_heads=2, window=1),
            nr.Attention(2, key_heads=1, window=3, soft_cap=1.0, rope=nr.Rope(9.0, 2), key_norm=nr.RmsNorm()),
        ],
        [nr.Plastic(4, gate=1, limit=0.5), nr.Plastic(2, bias=False)],
        [nr.Conv2d((2, 2, 2), 3, 2, padding=1, activation="relu"), nr.Conv2d((3, 3, 3), 2, 2, stride=2)],
        [nr.Elementwise("elu", leak=2.0, scale=3.0, high=1.0), nr.SoftCap(2.0), nr.FeedForward(5), nr.Softmax()],
    ],
    ids=lambda layers: type(layers[0]).__name__,
)
def test_an_exported_network_agrees_with_onnxruntime_over_fifty_steps(layers):
    network, random = nr.Network(8, layers), np.random.default_rng(0)
    network = network.with_genome(network.genome() + random.normal(0, 0.1, network.genes))
    assert_exports(network, random.normal(size=(7, 50, 8)).astype(np.float32))


def test_an_exported_network_takes_token_ids():
    network = nr.Network(None, [nr.Embedding(9, 4), nr.PositionEmbedding(50), nr.Gru(3)])
    assert_exports(network, np.random.default_rng(0).integers(9, size=(3, 50)))


@pytest.mark.parametrize("kind", ["feedforward", "recurrent"])
def test_an_exported_graph_has_every_function_of_a_node(kind):
    random, nodes, links = np.random.default_rng(1), [], []
    # Each node reads the inputs and the bounded nodes after it, and the last reads nothing.
    for node, activation in enumerate(reversed(ACTIVATIONS)):
        functions = {"activation": activation, "aggregation": AGGREGATIONS[node % 7]}
        nodes.append({"id": node, "bias": 2.0 if activation == "inv" else 0.3, "response": 0.7})
        nodes[-1] |= {role: {"name": name, "custom": False} for role, name in functions.items()}
        for source in [-1, -2, -3, *range(max(node + 1, 15), 18)] if node < 17 else []:
            links.append(
                {"from": source, "to": node, "weight": random.uniform(-0.5, 0.5), "enabled": source != -2 - node}
            )
    ends = {"input_keys": [-1, -2, -3], "output_keys": list(range(16))}
    with open("graph.json", "w") as file:
        json.dump(
            {"format_version": "1.0", "network_type": kind, "topology": ends, "nodes": nodes, "connections": links},
            file,
        )
    assert_exports(nr.load("graph.json"), random.normal(size=(5, 50, 3)).astype(np.float32))


class Policy(nn.Module):
    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def trained(model):
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            tensor.add_(torch.rand_like(tensor) / 4 if "var" in name else torch.randn_like(tensor) / 4)
    return model.eval()


def export(model, inputs, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(model.eval(), inputs, "in.onnx", verbose=False, **options)
    return nr.load("in.onnx")


@pytest.mark.parametrize(
    "options", [{"dynamo": True}, {"dynamo": False}, {"dynamo": False, "opset_version": 11}], ids=str
)
def test_both_exporters_write_policies_that_give_pytorchs_outputs(options, backend):
    torch.manual_seed(0)
    eye = nn.Sequential(
        nn.Conv2d(2, 3, 3, 2, 1), nn.BatchNorm2d(3), nn.ELU(0.5), nn.Conv2d(3, 2, 2, bias=False), nn.Flatten()
    )
    norm = nn.RMSNorm(18) if options["dynamo"] else nn.LayerNorm(18)
    branch = nn.Sequential(
        norm, nn.Linear(18, 8), nn.GELU(), nn.BatchNorm1d(8), nn.Softplus(), nn.Linear(8, 18), nn.Dropout()
    )

    def act(own, x):
        x = own.eye(1 - x / own.deviation)
        return (x + own.branch(x)).tanh() * own.bounds + 1

    model = trained(
        Policy(
            act,
            eye=eye,
            branch=branch,
            deviation=nn.Buffer(torch.full((2, 1, 1), 2.0)),
            bounds=nn.Buffer(torch.ones(18)),
        )
    )
    x = torch.randn(4, 2, 7, 7)
    network = export(model, (x[:1],), **options)
    np.testing.assert_allclose(network(x.reshape(4, 1, -1), backend=backend)[:, 0], model(x).detach(), 1e-4, 1e-4)
    assert "branch.1.weight" in network.layout()


@pytest.mark.parametrize("dynamo", [True, False])
def test_a_recurrent_policy_steps_as_pytorchs_does(dynamo):
    torch.manual_seed(0)
    x, gru, lstm = torch.randn(3, 6, 4), nn.GRU(4, 5, 2, batch_first=True), nn.LSTM(4, 5, bias=False)
    last = Policy(lambda own, x: own.head(own.gru(x)[0][:, -1]), gru=gru, head=nn.Linear(5, 2))
    np.testing.assert_allclose(export(last, (x,), dynamo=dynamo)(x)[:, -1], last(x).detach(), 1e-4, 1e-5)

    stepper = Policy(lambda own, x, h, c: own.lstm(x[None], (h, c)), lstm=lstm)
    with pytest.warns(UserWarning, match="each agent's state|first of the graph's 3 outputs"):
        network = export(stepper, (x[:, 0], torch.zeros(1, 3, 5), torch.zeros(1, 3, 5)), dynamo=dynamo)
    np.testing.assert_allclose(network(x), lstm(x.swapaxes(0, 1))[0].swapaxes(0, 1).detach(), 1e-4, 1e-5)


@pytest.mark.parametrize(
    ("function", "operator"),
    [
        (lambda own, x: own.a(x) * own.b(x), "Mul"),
        (lambda own, x: own.a(x) + own.b(x), "Add"),
        (lambda own, x: own.a(x)[:, :1], "Slice"),
        (lambda own, x: own.a(x)[-1], "Gather"),
        (lambda own, x: own.a(x).softmax(0), "Softmax"),
        (lambda own, x: x - own.a(x).mean(-1, keepdim=True), "Sub"),
        (lambda own, x: x.T.relu(), "Transpose"),
        (lambda own, x: own.a(x).sqrt(), "Sqrt"),
        (lambda own, x: own.a(x) + torch.eye(2), "Add"),
        (lambda own, x: own.a(x).int().float(), "Cast"),
    ],
)
def test_what_no_layer_does_is_refused_by_its_node(function, operator):
    with pytest.raises(ValueError, match=rf"node `/{operator}` \({operator}\)"):
        export(Policy(function, a=nn.Linear(2, 2), b=nn.Linear(2, 2)), (torch.ones(2, 2),), dynamo=False)


@pytest.mark.parametrize(
    ("algorithm", "task"),
    [("PPO", "CartPole-v1"), ("DQN", "CartPole-v1"), ("SAC", "Pendulum-v1"), ("PPO", "Pendulum-v1")],
)
@pytest.mark.filterwarnings("ignore:in.onnx")
def test_a_policy_of_stable_baselines_acts_alike_and_evolves(algorithm, task):
    import stable_baselines3

    policy = trained(
        getattr(stable_baselines3, algorithm)("MlpPolicy", task, seed=0, policy_kwargs={"net_arch": [8]}).policy
    )
    x = torch.randn(64, gymnasium.make(task).observation_space.shape[0])
    network = export(Policy(lambda own, x: own.policy(x, deterministic=True), policy=policy), (x[:1],), dynamo=False)
    outputs, expected = network(x[:, None])[:, 0], policy._predict(x, deterministic=True).detach()
    np.testing.assert_allclose(outputs.argmax(1) if task == "CartPole-v1" else outputs, expected, 1e-4, 1e-5)
    result = nr.evolve(task, network=network, strategy="open-es", population=4, generations=1, trials=2, workers=1)
    assert_exports(result.champion, x[None].numpy())


@pytest.mark.parametrize(("family", "dtype"), [("llama", torch.bfloat16), ("gpt2", torch.float32)])
@pytest.mark.filterwarnings("ignore:::peft")
def test_the_diff_with_an_adapter_is_that_with_pefts_merged_model(family, dtype):
    import peft
    import transformers

    sizes = {
        "vocab_size": 16,
        "hidden_size": 8,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 12,
    }
    base = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(family, **sizes), dtype=dtype
    )
    base.save_pretrained("base")
    patterns = {"rank_pattern": {"1.mlp.up_proj": 3}, "alpha_pattern": {"v_proj": 1, "attn.c_proj": 2}}
    config = peft.LoraConfig(r=2, target_modules="all-linear", init_lora_weights=False, **patterns)
    tuned = peft.get_peft_model(copy.deepcopy(base), config)
    tuned.save_pretrained("adapter")
    tuned.merge_and_unload().save_pretrained("merged")
    ours, theirs = nr.diff("base", "adapter"), nr.diff("base", "merged")
    assert theirs.total.changed > 0 and ours.total.relative_l2 == pytest.approx(theirs.total.relative_l2, 1e-6)
    assert nr.diff(nr.load("base", adapter="adapter"), nr.load("merged")).within(1e-6)
    with pytest.raises(ValueError, match="with its base"):
        nr.diff(nr.load("base"), "adapter")


def test_an_embedding_that_was_trained_in_full_leaves_a_tied_head_alone():
    import peft
    import transformers

    sizes = {
        "vocab_size": 16,
        "hidden_size": 8,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "intermediate_size": 8,
    }
    base = transformers.LlamaForCausalLM(transformers.LlamaConfig(tie_word_embeddings=True, **sizes))
    base.save_pretrained("base")
    with pytest.warns(UserWarning, match="tie"):
        tuned = peft.get_peft_model(base, peft.LoraConfig(target_modules=["q_proj"], modules_to_save=["embed_tokens"]))
    for parameter in filter(lambda own: own.requires_grad, tuned.parameters()):
        nn.init.normal_(parameter)
    tuned.save_pretrained("adapter")
    ids = torch.arange(8)[None]
    np.testing.assert_allclose(nr.load("base", adapter="adapter")(ids), tuned(ids).logits.detach(), 1e-4, 1e-5)


@pytest.mark.parametrize(
    "options", [{"dynamo": True, "opset_version": 18}, {"dynamo": False, "opset_version": 17}], ids=str
)
def test_functions_that_are_written_out_and_bounds_for_each_action(options):
    torch.manual_seed(0)
    body, x = nn.Sequential(nn.Linear(3, 4), nn.GELU(), nn.Linear(4, 2), nn.GELU("tanh")), 4 * torch.randn(32, 3)
    model = Policy(lambda own, x: own.body(x).clamp(torch.tensor([-0.1, 0]), torch.tensor([0.1, 0.2])), body=body)
    np.testing.assert_allclose(export(model, (x,), **options)(x[:, None])[:, 0], model(x).detach(), 1e-4, 1e-5)


@pytest.mark.parametrize(
    ("function", "dtype", "words"),
    [
        (lambda own, x: own.gru(x[:, -8:])[0], torch.float32, "some of the agents or the steps"),
        (lambda own, x: own.gru(x)[0][:, 4], torch.float32, "takes a part"),
        (lambda own, x: own.gru(x)[0] / x.shape[0], torch.float32, "size of the batch"),
        (lambda own, x: own.gru((x + 1).float())[0], torch.int64, "integers"),
    ],
)
def test_nothing_is_imported_that_holds_only_for_some_inputs(function, dtype, words):
    model, free = Policy(function, gru=nn.GRU(2, 2, batch_first=True)), {"x": {0: "batch", 1: "step"}}
    with pytest.raises(ValueError, match=words):
        export(model, (torch.ones(1, 9, 2, dtype=dtype),), dynamo=False, input_names=["x"], dynamic_axes=free)


def test_no_change_to_a_graph_or_a_checkpoint_goes_unseen():
    nr.Network(2, [nr.Linear(2), nr.Elementwise(scale=3.0)]).save("out.onnx")
    model = onnx.load("out.onnx")
    next(own for own in model.graph.initializer if own.name.startswith("/")).raw_data = np.float32(5).tobytes()
    onnx.save(model, "edited.onnx")
    x = np.ones((1, 1, 2), np.float32)
    np.testing.assert_allclose(nr.load("edited.onnx")(x), steps_in_onnxruntime("edited.onnx", x), 1e-5)
    for operator in ("Mod", "PRelu"):
        next(own for own in model.graph.node if own.op_type in ("Mul", "Mod")).op_type = operator
        onnx.save(model, f"{operator}.onnx")
    assert not nr.diff("Mod.onnx", "PRelu.onnx").identical

    weights = {"weight": torch.ones(2)}
    torch.save({"model": weights, "log_std": torch.ones(1), "critics": [dict(weights)], "steps": range(3)}, "a.pt")
    with pytest.warns(UserWarning, match="left out: `log_std`, `critics`$"):
        assert nr.diff("a.pt", weights).identical
