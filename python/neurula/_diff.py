"""What changed between two sets of weights."""

import html
import json
import math
import os
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

from . import _arguments, _native
from ._network import Network, unwrap

Source = str | os.PathLike[str] | Network | Mapping[str, Any]


class Distance(NamedTuple):
    """How far apart the values `a` and `b` are, without the `non_finite` positions at which either is NaN or infinite.

    `relative_l2` is `|a - b| / |a|`, which is infinite if only `a` is zero. `changed` counts the positions that differ.
    """

    parameters: int
    cosine: float
    relative_l2: float
    max_abs: float
    changed: int
    non_finite: int


def _distance(entry: dict[str, Any]) -> Distance:
    # JSON has no infinity.
    figures: list[Any] = [math.inf if entry[name] is None else entry[name] for name in Distance._fields]
    return Distance(*figures)


class Report:
    """What `diff` found. It prints as a table, and a notebook shows it as a page with a heat map.

    Attributes:
        identical: Whether every tensor has a match and no value differs, whatever the dtypes.
        verdict: The result in one sentence.
        findings: Sentences on what explains the differences, the gravest first.
        total: The distance between all matched tensors, end to end.
        tensors: The same for each tensor, by its name.
        layers: The same for each layer, such as `model.layers.3`.
        kinds: The same for each kind of tensor, such as `mlp.up_proj.weight`.
        only_in_a: The names that only the first side has.
        only_in_b: The names that only the second side has.
        shape_mismatch: The names that both have, with different shapes.
        ignored: The names that need no match: a copy of a tied head, and old buffers.
        options: Sentences on the options of layers that differ, if both sides describe their layers.
    """

    def __init__(self, comparison: _native.Comparison) -> None:
        self._inner, found = comparison, json.loads(comparison.json())
        self.identical: bool = found["identical"]
        self.verdict: str = found["verdict"]
        self.findings: list[str] = found["findings"]
        self.total = _distance(found["total"])
        self.tensors: dict[str, Distance] = {entry["name"]: _distance(entry) for entry in found["tensors"]}
        self.layers: dict[str, Distance] = {entry["name"]: _distance(entry) for entry in found["layers"]}
        self.kinds: dict[str, Distance] = {entry["name"]: _distance(entry) for entry in found["kinds"]}
        self.only_in_a: list[str] = found["only_in_a"]
        self.only_in_b: list[str] = found["only_in_b"]
        self.shape_mismatch: list[str] = found["shape_mismatch"]
        self.ignored: list[str] = found["ignored"]
        self.options: list[str] = found["options"]

    def within(self, tolerance: float) -> bool:
        """Whether every tensor has a match, and none has a relative L2 over `tolerance`."""
        return self._inner.is_within(tolerance)

    def table(self, by: Literal["tensor", "layer", "kind"] = "tensor", *, whole: bool = False) -> str:
        """What `neurula diff` prints. Unless it is `whole`, it is cut to fit a screen."""
        return self._inner.table(by, whole)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the page as one HTML file that needs no network. It replaces no file but an earlier page."""
        self._inner.save(path)

    def __str__(self) -> str:
        return self.table()

    def __repr__(self) -> str:
        return f"<Report: {self.verdict!r}>"

    def _repr_html_(self) -> str:
        page = html.escape(self._inner.html())
        return f'<iframe sandbox="allow-scripts" style="width: 100%; height: 40em; border: 0" srcdoc="{page}"></iframe>'


def _side(source: Source) -> tuple[Any, str]:
    if isinstance(source, Network):
        return unwrap(source), "a network"
    if isinstance(source, str | os.PathLike):
        return source, os.fspath(source)
    if hasattr(source, "state_dict"):
        raise TypeError(f"a {type(source).__name__} cannot be compared; pass its `state_dict()`")
    return _arguments.tensors(source), "a state dict"


def diff(
    a: Source, b: Source, *, only: str | Iterable[str] = (), exclude: str | Iterable[str] = (), pictures: bool = False
) -> Report:
    """Compares the values of the tensors that have the same name, whatever their dtypes.

    Args:
        a: A file, a folder, a hub id, a `Network`, or a dict of numpy arrays or PyTorch tensors.
        b: Another of those.
        only: Takes only the tensors whose names contain one of these patterns, in which `*` stands for anything.
        exclude: Leaves out the tensors whose names contain one of these.
        pictures: Gives the page a histogram and a map of each tensor's change, which takes a second pass.
    """
    sources, names = zip(_side(a), _side(b), strict=True)
    return Report(_native.Comparison(sources, names, _arguments.names(only), _arguments.names(exclude), pictures))
