"""The graph that a network or an agent has in a `Topology` layer."""

from typing import NamedTuple


class Node(NamedTuple):
    """It gives `activation(bias + response * aggregation(weight * source))`. The outputs have the ids from 0 up."""

    id: int
    activation: str
    aggregation: str
    bias: float
    response: float


class Link(NamedTuple):
    """From a node's id, or from -1 for the first input and -2 for the second, to a node's id."""

    source: int
    target: int
    weight: float
    is_enabled: bool


class Wiring(NamedTuple):
    """Its nodes and links, and the mutations in its line that were left out for lack of room or to avoid a cycle."""

    nodes: list[Node]
    links: list[Link]
    full: int
    cycles: int
