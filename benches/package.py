"""The Python package beside Rust, pycma and EvoTorch.

    pip install '.[mujoco]' cma evotorch 'torch<2.12'
    python benches/package.py [agents] [cma] [swimmer]

Each side takes its turns with the other, and its median counts. EvoTorch needs `torch.jit`, which the newest PyTorch lacks.
"""

import json
import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

import neurula as nr

AGENTS = 1024
DIMENSIONS = 100
SWIMMER_STEPS = 400_000


def agents() -> None:
    """A step of `Agents` from Python, beside the same call from Rust in `neurula bench life`."""
    network = nr.Network(16, [nr.Linear(32, "tanh"), nr.Linear(32, "tanh"), nr.Linear(4, "tanh")])
    swarm = nr.Agents(network, AGENTS, backend="cpu", random=True)
    inputs = np.random.default_rng(0).normal(size=(AGENTS, 16)).astype(np.float32)
    command = f"-m neurula bench life --agents {AGENTS} --churn 0 --backend cpu --json".split()

    def sample() -> float:
        start = perf_counter()
        for _ in range(150):
            swarm.step(inputs)
        return (perf_counter() - start) / 150

    ours, rusts = [], []
    for _ in range(7):
        ours.append(median([sample() for _ in range(80)][40:]))
        rusts.append(json.loads(subprocess.check_output([sys.executable, *command]))["seconds"])
    python, rust = median(ours), median(rusts)
    print(f"Agents.step: {python * 1e3:.4f} ms from Python, {rust * 1e3:.4f} ms from Rust, {python / rust:.2f} times")


Objective = Callable[[NDArray[np.float64]], NDArray[np.float64]]
OBJECTIVES: dict[str, Objective] = {
    "sphere": lambda members: np.square(members - 1).sum(axis=1),
    "ellipsoid": lambda members: np.square(members - 1) @ np.logspace(0, 6, DIMENSIONS),
}


def minimise(ask: Callable[[], Any], tell: Callable[[Any, Any], Any], objective: Objective) -> tuple[float, int]:
    """The seconds in `ask` and `tell`, and the evaluations, until a member is under 1e-8."""
    seconds, evaluations = 0.0, 0
    while True:
        start = perf_counter()
        members = ask()
        seconds += perf_counter() - start
        losses = objective(np.asarray(members))
        evaluations += len(losses)
        if losses.min() < 1e-8:
            return seconds, evaluations
        start = perf_counter()
        tell(members, losses)
        seconds += perf_counter() - start


def cma() -> None:
    """Whole searches by CMA-ES from zeros with a sigma of 0.5, beside pycma."""
    from cma import CMAEvolutionStrategy

    def ours(objective: Objective, seed: int) -> tuple[float, int]:
        search = nr.Strategy("cma", np.zeros(DIMENSIONS), sigma=0.5, seed=seed)
        return minimise(search.ask, lambda _, losses: search.tell(-losses), objective)

    def theirs(objective: Objective, seed: int) -> tuple[float, int]:
        search = CMAEvolutionStrategy(np.zeros(DIMENSIONS), 0.5, {"seed": seed, "verbose": -9})
        return minimise(search.ask, lambda members, losses: search.tell(members, losses.tolist()), objective)

    for name, objective in OBJECTIVES.items():
        runs = [[side(objective, seed) for side in (ours, theirs)] for seed in (1, 2, 3)]
        (seconds, evaluations), (peer_seconds, peer_evaluations) = np.median(runs, axis=0)
        print(
            f"CMA-ES, {name}: {seconds:.3f} s and {evaluations:,.0f} evaluations; "
            f"pycma {peer_seconds:.3f} s and {peer_evaluations:,.0f}"
        )


class Timed(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Counts its steps and the seconds in them, and leaves both in a file of `folder` when it is closed."""

    def __init__(self, folder: str) -> None:
        super().__init__(gymnasium.make("Swimmer-v5"))
        self.folder, self.seconds, self.steps = folder, 0.0, 0

    def step(self, action: Any) -> Any:
        start = perf_counter()
        result = self.env.step(action)
        self.seconds += perf_counter() - start
        self.steps += 1
        return result

    def close(self) -> None:
        Path(self.folder, f"{os.getpid()}-{id(self)}.json").write_text(json.dumps([self.seconds, self.steps]))
        super().close()


def swim_neurula(folder: str, workers: int) -> None:
    nr.evolve(lambda: Timed(folder), steps=SWIMMER_STEPS, workers=workers, seed=1, out=Path(folder, "run"))


def swim_evotorch(folder: str, workers: int) -> None:
    """Its PGPE with as many members, the same linear policy and a normaliser. Several workers are actors of Ray."""
    from evotorch.algorithms import PGPE
    from evotorch.neuroevolution import GymNE

    class Swimming(GymNE):  # type: ignore[misc]
        def close(self) -> None:
            self._get_env().close()

    logging.getLogger("evotorch").setLevel(logging.ERROR)
    policy, actors = "Linear(obs_length, act_length, bias=False)", workers if workers > 1 else None
    problem = Swimming(lambda: Timed(folder), policy, observation_normalization=True, num_actors=actors)
    search = PGPE(problem, popsize=8, center_learning_rate=0.1, stdev_learning_rate=0.1, stdev_init=0.2)
    while search.status.get("total_interaction_count", 0) < SWIMMER_STEPS:
        search.step()
    (problem.all_remote_problems() if actors else problem).close()


def swimmer() -> None:
    """A whole run, with the start of its workers. neurula's also has its trials and its files."""
    for workers in (1, 2):
        for name, swim in {"neurula": swim_neurula, "EvoTorch": swim_evotorch}.items():
            with tempfile.TemporaryDirectory() as folder:
                start = perf_counter()
                swim(folder, workers)
                seconds = perf_counter() - start
                inside, steps = np.sum([json.loads(file.read_text()) for file in Path(folder).glob("*.json")], axis=0)
            share = inside / workers / seconds
            print(
                f"Swimmer, {name}, {workers} at once: {seconds:.1f} s, {steps:,.0f} steps, {share:.0%} in the simulator"
            )


if __name__ == "__main__":
    benchmarks = {benchmark.__name__: benchmark for benchmark in (agents, cma, swimmer)}
    for chosen in sys.argv[1:] or benchmarks:
        benchmarks[chosen]()
