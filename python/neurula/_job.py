"""What an experiment asks of whatever measures its members."""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from ._arguments import Floats
from ._network import Network

#: A row for each episode: its return, its steps, two descriptors and, if it is watched, the moments of its observations.
Records = NDArray[np.float64]


class Episode(NamedTuple):
    """One member's play from one start."""

    genome: Floats
    seed: int


class Job(NamedTuple):
    """Episodes that do not depend on each other."""

    episodes: list[Episode]
    is_training: bool
    is_watched: bool


class Player(Protocol):
    """Plays jobs. All of them have the same network."""

    def play(self, network: Network, job: Job) -> Records: ...

    def close(self) -> None: ...
