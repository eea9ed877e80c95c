"""Populations of neural networks, evolution and checkpoint diffs, on SIMD threads and the GPU.

`Network` builds or loads a network, and `Agents` runs many of it, each with its own weights. `Strategy` searches any
vector with ask and tell, and `evolve` runs a whole experiment on an environment or a fitness function. `study` compares many
of those, and `evaluate` measures a champion. `diff` says what changed between two sets of weights.
"""

from ._agents import Agents, Children, Counts
from ._diff import Distance, Report, diff
from ._evaluate import Evaluation, PolicyDiff, compare, evaluate, predict
from ._evolve import Generation, Result, evolve
from ._layers import (
    Attention,
    Conv2d,
    Decoder,
    Elementwise,
    Embedding,
    Experts,
    FeedForward,
    Gru,
    Layer,
    LayerNorm,
    Linear,
    Lstm,
    Mamba,
    Mamba2,
    Normalizer,
    Plastic,
    PositionEmbedding,
    Residual,
    RmsNorm,
    Rope,
    SoftCap,
    Softmax,
    Topology,
)
from ._native import VERSION
from ._network import Link, Network, Node, Wiring, load
from ._policy import Policy
from ._strategy import Elites, Strategy
from ._study import FailedRun, StudyResult, Summary, study
from ._tasks import Dataset

__version__ = VERSION

__all__ = [
    "Agents",
    "Attention",
    "Children",
    "Conv2d",
    "Counts",
    "Dataset",
    "Decoder",
    "Distance",
    "Elementwise",
    "Elites",
    "Embedding",
    "Evaluation",
    "Experts",
    "FailedRun",
    "FeedForward",
    "Generation",
    "Gru",
    "Layer",
    "LayerNorm",
    "Linear",
    "Link",
    "Lstm",
    "Mamba",
    "Mamba2",
    "Network",
    "Node",
    "Normalizer",
    "Plastic",
    "Policy",
    "PolicyDiff",
    "PositionEmbedding",
    "Report",
    "Residual",
    "Result",
    "RmsNorm",
    "Rope",
    "SoftCap",
    "Softmax",
    "Strategy",
    "StudyResult",
    "Summary",
    "Topology",
    "Wiring",
    "compare",
    "diff",
    "evaluate",
    "evolve",
    "load",
    "predict",
    "study",
]

# Pickles and tracebacks then name the package, and never one of its private modules.
for _name in __all__:
    globals()[_name].__module__ = __name__
