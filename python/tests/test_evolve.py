"""Experiments on environments and on functions."""

import os
import typing
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import NormalizeObservation
from numpy.testing import assert_allclose
from toys import Drift, Fragile, files

import neurula as nr

SHORT = {"generations": 6, "trials": 3, "trial_interval": 2, "seed": 1}
REMEMBERING = nr.Network(2, [nr.Normalizer(), nr.Gru(3), nr.Linear(1)])


def mean_return(champion, env, episodes):
    policy, total = nr.Policy(champion, env), 0.0
    for seed in range(episodes):
        (observation, _), is_over = env.reset(seed=seed), False
        policy.reset()
        while not is_over:
            observation, reward, terminated, truncated, _ = env.step(policy(observation))
            total, is_over = total + reward, terminated or truncated
    return total / episodes


@pytest.mark.parametrize("make", [lambda: "CartPole-v1", lambda: gymnasium.make_vec("CartPole-v1", 8)])
def test_the_defaults_solve_cartpole_and_stop_at_its_mark(make):
    result = nr.evolve(make(), workers=1)
    assert result.folder == Path("runs/CartPole-v1-1") and result.steps < 1_000_000
    assert mean_return(nr.load(result.folder), gymnasium.make("CartPole-v1"), 10) > 475 > result.baseline


@pytest.mark.parametrize("strategy", [own for own in typing.get_args(nr._strategy.Method) if own != "nsga2"])
def test_every_strategy_of_one_objective_learns(strategy):
    options = {"population": 16, "describe": lambda last: [(last[0] + 3) / 6, 0.5]} | SHORT | {"generations": 15}
    result = nr.evolve(Drift, strategy=strategy, **options)
    assert mean_return(result.champion, Drift(), 10) > 5 > result.baseline


def test_workers_and_a_resume_change_no_byte():
    nr.evolve("Drift-v0", network=REMEMBERING, workers=1, out="alone", **SHORT)
    nr.evolve("Drift-v0", network=REMEMBERING, workers=3, out="parts", **SHORT | {"generations": 3})
    nr.evolve(
        lambda: gymnasium.make("toys:Drift-v0"), network=REMEMBERING, workers=2, out="parts", resume=True, **SHORT
    )
    assert files("alone") == files("parts")
    with pytest.raises(ValueError, match="already holds a run"):
        nr.evolve("Drift-v0", workers=1, out="alone")
    with pytest.raises(ValueError, match="cannot be resumed with.*alive_bonus"):
        nr.evolve("Drift-v0", network=REMEMBERING, workers=1, out="alone", resume=True, alive_bonus=1, **SHORT)


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
@pytest.mark.parametrize("strategy", ["ars", "map-elites"])
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_vector_environment_gives_what_a_single_one_does(kind, mode, strategy):
    options = {"network": REMEMBERING, "strategy": strategy, "population": 8, "alive_bonus": 1, **SHORT}
    options["describe"] = lambda last: [(last[0] + 3) / 6, last[1] / 12]
    nr.evolve(Drift(), out="single", **options)
    vector = kind([Drift] * 3, autoreset_mode=mode)
    nr.evolve(vector, out="vector", **options)
    vector.close()
    # A champion names its task, which is not the same for the two.
    assert nr.diff("single", "vector").identical and files("single")[2] == files("vector")[2]


class Ledger(gymnasium.Wrapper):
    """Notes each step of training."""

    is_training = None

    def __init__(self):
        super().__init__(Drift())
        self.rewards, self.falls, self.episodes, self.trial_steps = [], 0, 0, 0

    def step(self, action):
        _, reward, terminated, truncated, _ = result = super().step(action)
        self.trial_steps += not self.is_training
        if self.is_training:
            self.rewards.append(reward)
            self.falls += terminated
            self.episodes += terminated or truncated
        return result


def test_only_training_counts_steps_and_loses_the_bonus_which_a_fall_has_not_earned():
    ledger = Ledger()
    result = nr.evolve(ledger, steps=1000, alive_bonus=1, trials=4)
    assert result.history[-2].steps < 1000 <= result.steps == len(ledger.rewards)
    assert 0 < ledger.falls < ledger.episodes and ledger.trial_steps > 0
    trained = sum(ledger.rewards) - (len(ledger.rewards) - ledger.falls)
    assert sum(8 * row.mean for row in result.history) == pytest.approx(trained)
    # Without the bonus no return is above 0.
    assert result.score > 5


def test_an_episode_that_is_not_finite_fails_its_member_alone():
    spoilt = gymnasium.wrappers.TransformReward(Drift(), lambda reward: np.nan if reward < -2 else reward)
    result = nr.evolve(spoilt, network=REMEMBERING, sigma=1, **SHORT)
    assert any(row.failures for row in result.history) and np.isfinite([row.best for row in result.history]).all()


@pytest.mark.parametrize("workers", [1, 2])
def test_an_exception_comes_back_with_its_traceback_after_a_checkpoint(workers):
    with pytest.raises(KeyError, match="the spring broke") as caught:
        nr.evolve("Fragile-v0", workers=workers, out="run", **SHORT | {"generations": 50})
    assert "raise KeyError" in str(caught.getrepr(chain=True))
    saved = len(Path("run/metrics.csv").read_text().splitlines()) - 1
    assert saved > 0
    assert (
        len(nr.evolve("Fragile-v0", workers=1, out="run", resume=True, **SHORT | {"generations": 1}).history) == saved
    )


def test_a_worker_that_dies_is_an_error():
    with pytest.raises(ChildProcessError, match="status 7"):
        nr.evolve(lambda: Fragile(exits=True), workers=2, generations=50)


def test_a_function_of_numbers_is_maximised_with_any_number_of_workers():
    def fitness(values):
        print("what a worker prints is no message")
        return -np.square(values - [1, 2]).sum()

    options = {"start": [0, 0], "sigma": 1, "population": 8, "generations": 40}
    assert_allclose(nr.evolve(fitness, out="one", **options).best, [1, 2], atol=1e-3)
    nr.evolve(fitness, out="two", workers=2, **options)
    assert files("one") == files("two")


@pytest.mark.parametrize("strategy", ["cma", "low-rank"])
def test_a_function_of_a_network_gets_each_member_and_a_seed(strategy):
    def fitness(network, seed):
        inputs = np.random.default_rng(seed).normal(size=(8, 2))
        return -np.square(network(inputs)[:, 0] - inputs @ [0.5, -0.25]).mean()

    result = nr.evolve(fitness, network=nr.Network(2, [nr.Linear(1)]), strategy=strategy, population=16, generations=80)
    assert_allclose(result.best, [0.5, -0.25, 0], atol=0.05)


def test_a_generation_of_several_batches_has_each_member_once():
    firsts, start = [], np.ones(270_000)
    options = {"strategy": "open-es", "population": 40, "sigma": 0.5, "generations": 1}
    nr.evolve(lambda x: firsts.append(x[:2000] - 1) or 0.0, start=start, **options)
    noise = np.array([own for own in firsts if abs(own.std() - 0.5) < 0.05])
    # Each has one mirror image, and is independent of all others.
    assert_allclose(np.corrcoef(noise), np.kron(np.eye(20), [[1, -1], [-1, 1]]), atol=0.12)


@pytest.mark.parametrize(
    ("task", "options", "error", "words"),
    [
        ("CartPole-v9", {}, ValueError, "CartPole-v9"),
        (Drift, {"network": nr.Network(3, [nr.Linear(1)])}, ValueError, "2 observations"),
        (Drift, {"popsize": 4}, ValueError, "`popsize`"),
        (Drift, {"steps": 1e6}, TypeError, "`steps` must be a whole number"),
        (Drift, {"trials": 0}, ValueError, "`trials`"),
        (Drift(), {"workers": 2}, ValueError, "a function that makes one"),
        (lambda: {"step": 1}, {}, TypeError, "dict"),
        (Drift, {"method": "cma"}, TypeError, "`strategy`"),
        (Drift, {"population": 8.0}, ValueError, "`population`"),
        (Drift, {"resume": "run"}, TypeError, "`out`"),
        (Drift, {"strategy": "map-elites"}, ValueError, "`describe`"),
        (lambda: NormalizeObservation(Drift()), {}, ValueError, "`Normalizer`"),
        (SyncVectorEnv([lambda: NormalizeObservation(Drift())]), {}, ValueError, "`Normalizer`"),
        (lambda values: 0.0, {}, ValueError, "needs a network, or numbers"),
    ],
)
def test_a_mistake_is_refused_before_there_is_a_folder(task, options, error, words):
    with pytest.raises(error, match=words):
        nr.evolve(task, **options)
    assert not os.path.exists("runs") or not os.listdir("runs")


def test_a_bar_is_shown_on_request_and_not_in_a_log(capsys):
    nr.evolve(Drift, generations=2)
    assert capsys.readouterr().err == ""
    nr.evolve(Drift, steps=300, progress=True)
    assert "100%" in capsys.readouterr().err


def test_a_function_that_was_edited_is_not_held_to_the_old_champions_score():
    options = {"start": [0, 0], "sigma": 1, "out": "run", "resume": True}
    nr.evolve(lambda values: -np.square(values - 3).sum(), generations=5, **options)
    result = nr.evolve(lambda values: -1000 - np.square(values + 3).sum(), generations=80, **options)
    assert_allclose(result.best, -3, atol=0.01)


@pytest.mark.parametrize("strategy", ["cma", "open-es", "low-rank"])
def test_the_best_point_that_a_function_was_given_is_kept(strategy):
    seen = []

    def rugged(values, seed=None):
        assert seed == 7
        seen.append((10 * np.cos(2 * np.pi * values) - values**2).sum())
        return seen[-1]

    result = nr.evolve(partial(rugged, seed=7), start=np.full(3, 3.3), strategy=strategy, sigma=1, generations=15)
    assert result.score == max(seen)


def test_every_wrapper_hears_of_training():
    class Outer(gymnasium.vector.VectorWrapper):
        is_training, steps = None, 0

        def step(self, actions):
            self.steps += self.is_training
            return super().step(actions)

    env = Outer(SyncVectorEnv([Ledger]))
    assert nr.evolve(env, generations=2).steps == env.steps == len(env.env.envs[0].rewards)
