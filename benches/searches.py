"""Whole searches beside pyribs, pymoo and pycma, each with the settings of that peer's own example.

    pip install . ribs pymoo cma
    python benches/searches.py [diversity] [objectives] [restarts] [--seeds N]

The two sides take turns, seed by seed. A time covers the whole search, with its objective, which both sides share.
"""

import argparse
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

import neurula as nr

Array = NDArray[np.float64]

DIMENSIONS, ITERATIONS, EMITTERS, BATCH, CELLS = 100, 10_000, 15, 36, 100
EDGE = 5.12
RANGES = [(-EDGE * DIMENSIONS / 2, EDGE * DIMENSIONS / 2)] * 2
POPULATION, EVALUATIONS = 100, 25_000
RASTRIGIN_BUDGETS = (50_000, 100_000, 200_000, 400_000)
SOLVED = 1e-8


def race(title: str, sides: dict[str, Callable[[int], list[float]]], figures: list[str], seeds: int) -> None:
    """Prints each side's means of its `figures` and of its seconds, and then the first side's over the second's."""
    rows: dict[str, list[list[float]]] = {name: [] for name in sides}
    for seed in range(1, seeds + 1):
        for name, side in sides.items():
            start = perf_counter()
            rows[name].append([*side(seed), perf_counter() - start])
    ours, theirs = (np.mean(own, axis=0) for own in rows.values())
    for figure, own, other in zip([*figures, "seconds"], ours, theirs, strict=True):
        ratio = f", {own / other:.4f} times" if other else ""
        print(f"{title}, {figure}: {own:.6g}; {list(sides)[1]} {other:.6g}{ratio}", flush=True)


def projected_sphere(members: Array) -> tuple[Array, Array]:
    """A fitness of 100 at 0.4 times the edge and 0 at the far corner. A descriptor is the sum of half the values."""
    optimum = 0.4 * EDGE
    fitness = 100 - 100 * np.square(members - optimum).mean(axis=1) / (EDGE + optimum) ** 2
    folded = np.divide(EDGE, members, out=members.copy(), where=np.abs(members) > EDGE)
    return fitness, folded.reshape(len(members), 2, -1).sum(axis=2)


def diversity_neurula(seed: int) -> list[float]:
    options: dict[str, Any] = {"ranges": RANGES, "cells": CELLS, "floor": 0, "archive_rate": 0.01, "sigma": 0.5}
    search = nr.Strategy(
        "cma-mae", np.zeros(DIMENSIONS), seed=seed, emitters=EMITTERS, population=EMITTERS * BATCH, **options
    )
    for _ in range(ITERATIONS):
        search.tell(*projected_sphere(search.ask()))
    fitness = search.elites.fitness
    return [fitness.sum(), len(fitness) / CELLS**2]


def diversity_pyribs(seed: int) -> list[float]:
    from ribs.archives import GridArchive
    from ribs.emitters import EvolutionStrategyEmitter
    from ribs.schedulers import Scheduler

    grid = partial(GridArchive, solution_dim=DIMENSIONS, dims=(CELLS, CELLS), ranges=RANGES, seed=seed)
    annealed, result = grid(learning_rate=0.01, threshold_min=0), grid()
    emitter = partial(
        EvolutionStrategyEmitter, annealed, x0=np.zeros(DIMENSIONS), sigma0=0.5, batch_size=BATCH, ranker="imp"
    )
    emitters = [emitter(selection_rule="mu", restart_rule="basic", seed=100 * seed + n) for n in range(EMITTERS)]
    scheduler = Scheduler(annealed, emitters, result)
    for _ in range(ITERATIONS):
        scheduler.tell(*projected_sphere(scheduler.ask()))
    return [float(result.stats.qd_score), float(result.stats.coverage)]


def diversity(seeds: int) -> None:
    """CMA-MAE on the sphere with a linear projection. pyribs takes minutes for each seed."""
    race("CMA-MAE", {"neurula": diversity_neurula, "pyribs": diversity_pyribs}, ["QD-score", "coverage"], seeds)


def objectives(seeds: int) -> None:
    """NSGA-II on pymoo's own problems."""
    from pymoo.algorithms.moo.nsga2 import NSGA2
    from pymoo.indicators.hv import HV
    from pymoo.optimize import minimize
    from pymoo.problems import get_problem

    hypervolume = HV(ref_point=np.array([1.1, 1.1]))

    def ours(problem: Any, seed: int) -> list[float]:
        search = nr.Strategy("nsga2", np.full(problem.n_var, 0.5), lower=0, upper=1, population=POPULATION, seed=seed)
        for _ in range(EVALUATIONS // POPULATION):
            search.tell(-problem.evaluate(search.ask()))
        return [hypervolume(-search.elites.objectives)]

    def theirs(problem: Any, seed: int) -> list[float]:
        return [hypervolume(minimize(problem, NSGA2(pop_size=POPULATION), ("n_eval", EVALUATIONS), seed=seed).F)]

    for name in ("zdt1", "zdt2", "zdt3"):
        problem = get_problem(name)
        sides: dict[str, Callable[[int], list[float]]] = {"neurula": partial(ours, problem)}
        race(f"NSGA-II, {name}", sides | {"pymoo": partial(theirs, problem)}, ["hypervolume"], seeds)


def rastrigin(members: Array) -> Array:
    losses: Array = (10 + np.square(members) - 10 * np.cos(2 * np.pi * members)).sum(axis=-1)
    return losses


def restarts(seeds: int) -> None:
    """BIPOP on Rastrigin in 10 dimensions, from a random start with a sigma of 2: the share of seeds that solve it."""
    import cma

    def start(seed: int) -> Array:
        return np.random.default_rng(seed).uniform(-4, 4, 10)

    def solved(evaluations: float) -> list[float]:
        return [evaluations <= budget for budget in RASTRIGIN_BUDGETS]

    def ours(seed: int) -> list[float]:
        search, evaluations = nr.Strategy("cma", start(seed), sigma=2, restarts="bipop", seed=seed), 0
        while evaluations < RASTRIGIN_BUDGETS[-1]:
            losses = rastrigin(search.ask())
            evaluations += len(losses)
            if losses.min() < SOLVED:
                return solved(evaluations)
            search.tell(-losses)
        return solved(np.inf)

    def theirs(seed: int) -> list[float]:
        options = {"seed": seed, "ftarget": SOLVED, "maxfevals": RASTRIGIN_BUDGETS[-1], "verbose": -9}

        def batch(members: list[Array]) -> Any:
            return rastrigin(np.array(members)).tolist()

        _, search = cma.fmin2(None, start(seed), 2, options, restarts=9, bipop=True, parallel_objective=batch)
        return solved(search.countevals if search.best.f < SOLVED else np.inf)

    figures = [f"solved within {budget:,}" for budget in RASTRIGIN_BUDGETS]
    race("BIPOP", {"neurula": ours, "pycma": theirs}, figures, seeds)


if __name__ == "__main__":
    benchmarks = {benchmark.__name__: benchmark for benchmark in (diversity, objectives, restarts)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chosen", nargs="*", default=list(benchmarks))
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    for chosen in arguments.chosen:
        benchmarks[chosen](arguments.seeds)
