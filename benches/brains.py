"""Brains that grow and learn: NEAT beside fixed networks and neat-python, and plastic weights beside fixed ones.

    pip install neat-python
    python benches/brains.py path/to/neurula [counts] [speed] [maze]

A run's evaluations are its generations times its population, so the whole of the last generation counts.
"""

import csv
import json
import random
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import mean
from time import perf_counter
from typing import Any, NamedTuple

EXPERIMENTS = Path(__file__).parent.parent / "examples" / "experiments"
#: Each task's target, and the runs and the mean evaluations in Stanley and Miikkulainen (2002).
PAPER = {"xor": (4, 100, 4755), "double-pole": (100_000, 120, 3600), "double-pole-blind": (200, 20, 33_184)}
#: CMA-ES needs smaller steps for this task than an experiment's default, with which it solves none.
BLIND_CMA = """
task = { name = "double-pole-blind" }
network = { layers = [{ kind = "gru", hidden = 3 }, { kind = "linear", bias = false }] }
strategy = { method = "cma", sigma = 0.3, population = 64 }
budget = { generations = 300, target = 200, episodes = 1, trials = 1 }
"""
XOR = [((0.0, 0.0), 0.0), ((0.0, 1.0), 1.0), ((1.0, 0.0), 1.0), ((1.0, 1.0), 0.0)]


class Run(NamedTuple):
    """`record` is the champion's score in its trial, and `score` that on fresh episodes."""

    evaluations: int
    record: float
    score: float
    seconds: float


def evolve(binary: str, task: str, seed: int, *flags: str) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        start = perf_counter()
        command = [binary, "evolve", task, "--seed", str(seed), "--backend", "cpu", "--out", folder, *flags]
        said = subprocess.check_output(command, text=True)
        seconds = perf_counter() - start
        last = list(csv.DictReader(Path(folder, "metrics.csv").read_text().splitlines()))[-1]
        checkpoint = Path(folder, "checkpoint.safetensors").read_bytes()
    header = json.loads(checkpoint[8 : 8 + int.from_bytes(checkpoint[:8], "little")])
    size = json.loads(header["__metadata__"]["neurula.run"])["experiment"]["strategy"]["population"]
    score = float(re.findall(r"averages (\S+)", said)[0])
    return Run(int(last["generation"]) * size, float(last["champion"]), score, seconds)


def counts(binary: str) -> None:
    """The evaluations until a solution, over as many seeds as the paper has."""
    for task, (target, seeds, published) in PAPER.items():
        for name in ("neat", "cma"):
            with tempfile.TemporaryDirectory() as folder:
                source, flags = task, ["--strategy", name] if name == "cma" else []
                if (task, name) == ("double-pole-blind", "cma"):
                    source, flags = str(Path(folder, "blind.toml")), []
                    Path(source).write_text(BLIND_CMA)
                runs = [evolve(binary, source, seed, *flags) for seed in range(1, seeds + 1)]
            solved = [run for run in runs if run.record >= target]
            print(
                f"{task}, {name}: {len(solved)} of {seeds} solved, in {mean(run.evaluations for run in solved):,.0f} "
                f"evaluations; the paper has {published:,}",
                flush=True,
            )


def peer_settings(folder: str) -> Any:
    """Those of neat-python's example for XOR."""
    import neat

    values = {
        f"{gene}_{option}": value
        for gene, (deviation, rate) in {"bias": (1, 0.7), "response": (0, 0), "weight": (1, 0.8)}.items()
        for option, value in {
            "init_mean": float(gene == "response"),
            "init_stdev": deviation,
            "min_value": -30,
            "max_value": 30,
            "mutate_power": deviation / 2,
            "mutate_rate": rate,
            "replace_rate": deviation / 10,
        }.items()
    }
    functions = {
        f"{kind}_{option}": value
        for kind, name in {"activation": "sigmoid", "aggregation": "sum"}.items()
        for option, value in {"default": name, "options": name, "mutate_rate": 0}.items()
    }
    structure = {"conn_add_prob": 0.5, "conn_delete_prob": 0.5, "node_add_prob": 0.2, "node_delete_prob": 0.2}
    shape = {"num_inputs": 2, "num_hidden": 0, "num_outputs": 1, "feed_forward": True, "initial_connection": "full"}
    rest = {"enabled_default": True, "enabled_mutate_rate": 0.01}
    rest |= {"compatibility_disjoint_coefficient": 1, "compatibility_weight_coefficient": 0.5}
    ends = {"fitness_criterion": "max", "fitness_threshold": 3.9, "no_fitness_termination": False}
    sections: dict[str, dict[str, Any]] = {
        "NEAT": {"pop_size": 150, "reset_on_extinction": False, **ends},
        "DefaultGenome": {**values, **functions, **structure, **shape, **rest},
        "DefaultSpeciesSet": {"compatibility_threshold": 3},
        "DefaultStagnation": {"species_fitness_func": "max", "max_stagnation": 20, "species_elitism": 2},
        "DefaultReproduction": {"elitism": 2, "survival_threshold": 0.2},
    }
    lines = [line for name, own in sections.items() for line in [f"[{name}]", *(f"{k} = {v}" for k, v in own.items())]]
    Path(folder, "settings").write_text("\n".join(lines))
    kinds = (neat.DefaultGenome, neat.DefaultReproduction, neat.DefaultSpeciesSet, neat.DefaultStagnation)
    return neat.Config(*kinds, str(Path(folder, "settings")))


def speed(binary: str) -> None:
    """Whole runs of 80 generations on XOR, which is about what neat-python takes.

    Ours are timed whole, and less a run of one generation, which takes off the start of the process and its files.
    """
    import neat

    def measure(genomes: list[tuple[int, Any]], settings: Any) -> None:
        for _, genome in genomes:
            network = neat.nn.FeedForwardNetwork.create(genome, settings)
            genome.fitness = 4 - sum((network.activate(case)[0] - answer) ** 2 for case, answer in XOR)
        evaluations.append(len(genomes))

    ours, shortest, peer_seconds = [], [], 0.0
    evaluations: list[int] = []
    for seed in range(1, 11):
        ours.append(evolve(binary, "xor", seed, "--generations", "80"))
        shortest.append(evolve(binary, "xor", seed, "--generations", "1"))
        with tempfile.TemporaryDirectory() as folder:
            settings = peer_settings(folder)
        random.seed(seed)
        start = perf_counter()
        neat.Population(settings).run(measure, 80)
        peer_seconds += perf_counter() - start
    peer = peer_seconds / sum(evaluations)
    print(f"an evaluation of xor in neat-python: {peer * 1e6:.0f} µs")
    for name, others in {"whole runs": [], "less their start and files": shortest}.items():
        seconds = sum(run.seconds for run in ours) - sum(run.seconds for run in others)
        own = seconds / (sum(run.evaluations for run in ours) - sum(run.evaluations for run in others))
        print(f"here, {name}: {own * 1e6:.1f} µs, {peer / own:.1f} times as fast")


def maze(binary: str) -> None:
    """The experiment `t-maze`, and the same with another first layer."""
    text = (EXPERIMENTS / "t-maze.toml").read_text()
    plastic = re.findall(r'kind = "plastic"[^}]*', text)[0]
    for layer in (plastic, 'kind = "linear", outputs = 8, activation = "tanh"', 'kind = "gru", hidden = 8'):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "maze.toml").write_text(text.replace(plastic, layer))
            runs = [evolve(binary, str(Path(folder, "maze.toml")), seed) for seed in range(1, 6)]
        print(f"t-maze, {layer}: {[run.score for run in runs]}, in {mean(run.seconds for run in runs):.1f} s each")


if __name__ == "__main__":
    benchmarks = {benchmark.__name__: benchmark for benchmark in (counts, speed, maze)}
    for chosen in sys.argv[2:] or benchmarks:
        benchmarks[chosen](sys.argv[1])
