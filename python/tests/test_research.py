"""Archives, fronts, restarts, studies, evaluations and tables."""

import csv
import json
import pickle
import signal
import time
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import toys

import neurula as nr


def rows(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("method", ["map-elites", "cma-mae"])
def test_an_archive_has_an_axis_for_each_descriptor_and_survives_pickling(method):
    search = nr.Strategy(method, np.zeros(3), ranges=[(-2, 2)] * 3, cells=[2, 3, 4], sigma=1, floor=-5)
    best = np.full((4, 3, 2), np.nan)
    for _ in range(10):
        members = search.ask()
        fitness = -np.square(members).sum(axis=1)
        search.tell(fitness, members)
        places = np.clip(((members + 2) / 4 * [2, 3, 4]).astype(int), 0, [1, 2, 3])
        np.fmax.at(best, tuple(places.T[::-1]), fitness)
        search = pickle.loads(pickle.dumps(search))
    np.testing.assert_array_equal(search.archive, best)
    assert search.qd_score == pytest.approx(np.nansum(np.maximum(best + 5, 0))) and search.coverage == 1
    elites = search.elites
    np.testing.assert_array_equal(elites.fitness, best.ravel()[elites.numbers])
    np.testing.assert_array_equal(elites.descriptors, elites.values)


def test_the_pickles_of_version_2_open():
    stored = Path(__file__).parents[2] / "tests/compatibility/stored/4/strategies.pickle"
    for search, elites, best in pickle.loads(stored.read_bytes()):
        np.testing.assert_array_equal(search.elites.values, elites)
        np.testing.assert_array_equal(search.best, best)


def test_a_function_with_two_objectives_leaves_a_front_whose_members_load():
    def schaffer(x):
        return -(x[0] ** 2), -((x[0] - 2) ** 2)

    result = nr.evolve(
        schaffer, start=[0.0], strategy="nsga2", lower=-9, upper=9, population=20, evaluations=590, out="a"
    )
    front = rows("a/front.csv")
    places = np.array([nr.load("a", elite=int(row["elite"])).genome()[0] for row in front])
    assert len(front) == 20 and result.history[-1].evaluations == 600
    assert places[[0, -1]] == pytest.approx([0, 2], abs=0.05)
    assert [float(row["objective_2"]) for row in front] == pytest.approx(-((places - 2) ** 2), abs=1e-5)


class Thrifty(toys.Drift):
    """Its second objective is minus the number of steps."""

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, np.array([reward, -1.0]), *rest


def test_a_vector_reward_gives_objectives_and_an_environment_any_number_of_descriptors():
    options = {"strategy": "nsga2", "population": 8, "generations": 3, "trials": 2}
    nr.evolve(Thrifty, out="single", **options)
    nr.evolve(Thrifty, out="workers", workers=2, **options)
    assert toys.files("single") == toys.files("workers")
    assert all(-12 <= float(row["objective_2"]) <= -1 for row in rows("single/front.csv"))
    assert np.isfinite(nr.evaluate(nr.load("single"), Thrifty).mean)
    with pytest.raises(ValueError, match="only a fitness"):
        nr.evolve(toys.Drift, **options)

    options |= {"strategy": "cma-mae", "ranges": [(0, 13)], "cells": 13}
    result = nr.evolve(toys.Drift, describe=lambda last: [last[1]], episodes=1, out="archive", **options)
    assert result.history[-1].coverage == len(rows("archive/archive.csv")) / 13
    assert all(int(row["elite"]) == float(row["descriptor_1"]) for row in rows("archive/archive.csv"))


def test_restarts_change_the_population_of_a_run_that_resumes_exactly():
    def steps(x):
        return -np.abs(np.round(3 * x)).sum()

    options = {"start": [1.0, 1.0], "restarts": "ipop", "population": 4, "sigma": 0.5, "resume": True}
    history = nr.evolve(steps, generations=120, out="plain", **options).history
    for generations in (31, 120):
        nr.evolve(steps, generations=generations, out="parts", **options)
    assert toys.files("plain") == toys.files("parts")
    assert {4, 8, 16} <= set(np.diff([row.evaluations for row in history]))


def test_a_callback_ends_the_run_and_evaluate_repeats_its_score():
    seen = []

    def callback(generation, champion):
        seen.append(champion)
        return generation.number == 3

    result = nr.evolve("Drift-v0", callback=callback, trial_interval=1, workers=1, seed=4)
    assert len(result.history) == 3 and np.array_equal(seen[-1].genome(), result.best)
    assert nr.load(result.folder).provenance == {"task": "Drift-v0", "seed": 4}
    evaluation = nr.evaluate(result.champion, "Drift-v0", seed=4, workers=2)
    assert (evaluation.mean, evaluation.interval) == (result.score, result.interval)
    assert json.loads((result.folder / "run.json").read_text())["score"]["returns"] == evaluation.returns.tolist()
    with pytest.raises(ZeroDivisionError):
        nr.evolve("Drift-v0", callback=lambda *_: 1 / 0, workers=1)


@pytest.mark.parametrize("workers", [1, 2])
def test_two_architectures_are_compared_by_their_clipped_actions(workers):
    a = nr.Network(2, [nr.Linear(1)]).with_genome([0, 0, 3])
    b = nr.Network(2, [nr.Linear(1), nr.Linear(1)]).with_genome([0, 0, 1, 0, 0.5])
    assert nr.compare(a, b, "Drift-v0", episodes=3, workers=workers).action_gap == 0.25
    left, right = (nr.Network(4, [nr.Linear(2)]).with_genome([0] * 8 + bias) for bias in ([1, 0], [0, 1]))
    assert nr.compare(left, right, gymnasium.make_vec("CartPole-v1", 2, "sync"), episodes=3).agreement == 0


def test_a_study_of_a_function_goes_on_past_failures_and_resumes():
    def bowl(x):
        return -np.square(x - 1).sum()

    options = {"start": np.zeros(2), "generations": 5, "population": 8, "seeds": 3, "out": "study"}
    sweep = {"strategy": ["cma", "pgpe"], "sigma": [0.5, -1]}
    with pytest.warns(RuntimeWarning, match="6 runs failed.*`sigma` must be over 0"):
        result = nr.study(bowl, sweep=sweep, **options)
    scores = [
        nr.evolve(bowl, start=np.zeros(2), generations=5, population=8, sigma=0.5, seed=n).score for n in range(3)
    ]
    assert result.summaries[0][:4] == ("strategy cma, sigma 0.5", "score", 3, np.median(scores))
    assert nr.study(bowl, sweep=sweep | {"sigma": [0.5]}, resume=True, **options).summaries == result.summaries
    with pytest.raises(ValueError, match="already holds a study"):
        nr.study(bowl, sweep=sweep, **options)
    with pytest.raises(TypeError, match="need names"):
        nr.study(bowl, sweep={"network": [nr.Network(1, [nr.Linear(1)])]})


def test_a_study_file_goes_on_past_an_environment_that_raises(capfd):
    Path("drift.toml").write_text("task = { name = 'gymnasium', id = 'toys:Drift-v0' }\nstrategy.method = 'ars'")
    sweep = "sweep.task.id = ['toys:Fragile-v0', 'toys:Drift-v0']"
    Path("study.toml").write_text(f"experiment = 'drift.toml'\nseeds = 1\nset.budget.steps = 20000\n{sweep}")
    with pytest.warns(RuntimeWarning, match="the spring broke"):
        result = nr.study("study.toml")
    assert [own.variant for own in result.summaries] == ["toys:Drift-v0"]
    assert "KeyError" in capfd.readouterr().err


@pytest.mark.parametrize("task", ["'study.toml'", "'toys:Drift-v0', steps=10**12, workers=1"])
def test_ctrl_c_ends_a_study_after_its_files_are_written(python, task):
    Path("study.toml").write_text("experiment = 'pendulum'\nseeds = 4\nset.budget.generations = 100000")
    restore = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    process, deadline = python("-c", f"{restore}; import neurula; neurula.study({task}, out='out')"), time.time() + 60
    while not Path("out/variants/all/seed-0/metrics.csv").exists():
        assert time.time() < deadline
        time.sleep(0.01)
    process.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in process.communicate(timeout=60)[1]
    assert Path("out/study.html").exists()


def test_a_table_is_learned_judged_and_predicted():
    lines = [f"{n};{n % 2 + 0.001 * n:.4f};{['low', 'high'][n % 2]}".replace(".", ",") for n in range(100)]
    Path("levels.csv").write_text("\n".join(["Levels", "id;x;level", *lines]))
    with pytest.raises(ValueError, match="no column `grade`"):
        nr.Dataset("levels.csv", "grade")
    result = nr.evolve(nr.Dataset("levels.csv", "level", ignore="id"), generations=30, population=16)
    assert result.accuracy == 1 and result.champion.provenance["columns"]["classes"] == ["high", "low"]
    assert len(nr.evaluate(result.champion, "levels.csv").returns) == 100
    nr.predict(pickle.loads(pickle.dumps(result.champion)), "levels.csv", "out.csv")
    assert all(row["level"] == row["predicted_level"] for row in rows("out.csv"))
