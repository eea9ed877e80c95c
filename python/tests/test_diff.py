"""Comparisons, against numpy in f64."""

import html

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import neurula as nr


def test_a_file_is_compared_with_a_dict_of_any_dtypes_and_layouts():
    torch.manual_seed(0)
    base = {"a.0.weight": torch.randn(6, 4).bfloat16(), "steps": torch.tensor(3), "gone": torch.ones(2)}
    save_file(base, "base.safetensors")
    tuned = base["a.0.weight"].double().numpy() + np.eye(6, 4)
    given = {"a.0.weight": np.asfortranarray(tuned).astype(">f8"), "steps": 3, "new": np.ones(0, bool)}
    report = nr.diff("base.safetensors", given)

    values = base["a.0.weight"].double().numpy().ravel()
    cosine = values @ tuned.ravel() / np.linalg.norm(values) / np.linalg.norm(tuned)
    assert report.tensors["a.0.weight"] == pytest.approx((24, cosine, 2 / np.linalg.norm(values), 1, 4, 0))
    assert (report.only_in_a, report.only_in_b, report.identical) == (["gone"], ["new"], False)
    assert "1 of 2 tensors changed" in str(report) and "a.0 " in report.table(by="layer")
    assert nr.diff("base.safetensors", given, only="weight").within(10)
    transposed = {name: tensor.t().contiguous().t() for name, tensor in base.items()}
    assert nr.diff("base.safetensors", transposed).identical


def test_a_network_equals_its_state_dict_and_a_rescaling_is_found():
    network = nr.Network(4, [nr.Linear(2)])
    weights = network.state_dict()
    assert nr.diff(network, weights).identical
    weights["0.weight"] *= 2
    assert nr.diff(network, weights).findings[0] == "0.weight is only rescaled, by 2"


def test_a_tied_head_needs_no_match():
    table = {"model.embed_tokens.weight": torch.randn(5, 2)}
    report = nr.diff(table, table | {"lm_head.weight": table["model.embed_tokens.weight"]})
    assert report.identical and report.ignored == ["lm_head.weight"]


def test_a_name_stays_text_in_a_notebook():
    name = '"></iframe><script>alert(1)</script>'
    view = nr.diff({name: np.ones(2)}, {name: np.zeros(2)}, pictures=True)._repr_html_()
    assert view.count("<") == 2 and "alert(1)" in view and name not in html.unescape(view)


@pytest.mark.parametrize(
    ("other", "error", "words"),
    [
        ({"model": {"w": np.ones(1)}}, TypeError, "`model` holds a dict"),
        (torch.nn.Linear(1, 1), TypeError, r"state_dict\(\)"),
        ([1.0], TypeError, "list"),
        ("./nothing", FileNotFoundError, "nothing"),
    ],
)
def test_what_has_no_tensors_is_refused(other, error, words):
    with pytest.raises(error, match=words):
        nr.diff({"w": np.ones(1)}, other)


def test_a_lone_number_may_have_any_stride():
    assert nr.diff({"a": torch.arange(6.0).reshape(3, 2)[1:2, 1]}, {"a": np.full(1, 3, np.float32)}).identical
