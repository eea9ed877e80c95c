"""What an experiment asks of whatever measures its members."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from ._arguments import Floats
from ._network import Network


class Record(NamedTuple):
    """How one episode went."""

    reward: float
    steps: int = 0
    descriptors: Sequence[float] = ()
    further_objectives: Sequence[float] = ()
    #: If it is watched: the moments of its observations.
    observed: Sequence[float] = ()
    #: If it is recorded: all of them, end to end.
    observations: Floats | None = None


Records = list[Record]


class Episode(NamedTuple):
    """One member's play from one start."""

    genome: Floats
    seed: int


class Job(NamedTuple):
    """Episodes that do not depend on each other."""

    episodes: list[Episode]
    is_training: bool
    is_watched: bool
    is_recorded: bool


class Player(Protocol):
    """Plays jobs. Only a recorded one may have another network than the one before."""

    def play(self, network: Network, job: Job) -> Records: ...

    def close(self) -> None: ...
