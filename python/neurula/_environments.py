"""Whole episodes in Gymnasium's environments.

An episode follows from its genome and its seed alone, so it does not matter which process or sub-environment plays it. A reward
that is a vector has a number for each objective, of which the first is the return.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.vector.utils import iterate

from . import _native
from ._arguments import Floats
from ._job import Episode, Job, Record, Records
from ._network import Network, unwrap
from ._spaces import codecs

#: An environment that has this attribute hears whether each episode is one of training.
TRAINING = "is_training"
#: Gymnasium's wrappers with running statistics have this one.
ADAPTING = "update_running_mean"


class Rules(NamedTuple):
    """What `evolve` was told of an environment."""

    alive_bonus: float
    describe: Callable[[Any], Any] | None


def _record(rules: Rules, job: Job, ending: tuple[float, Any, int, bool, Any], seen: Floats | list[Floats]) -> Record:
    """`ending` has the return, the further objectives, the steps, whether it was terminated, and the last observation."""
    total, further, steps, terminated, observation = ending
    if job.is_training:
        # The step that terminates an episode has not earned the bonus, and the one that truncates it has.
        total -= rules.alive_bonus * (steps - terminated)
    descriptors = np.asarray(rules.describe(observation) if rules.describe else (), np.float64)
    if descriptors.ndim != 1:
        raise ValueError(f"`describe` must give a list of numbers, not the shape {descriptors.shape}")
    observed = []
    if job.is_watched:
        rows = np.array(seen, np.float64)
        rows = rows[np.isfinite(rows).all(axis=1)]
        means = rows.sum(axis=0) / max(len(rows), 1)
        observed = [len(rows), *means, *np.square(rows - means).sum(axis=0)]
    observations = np.array(seen, np.float32).ravel() if job.is_recorded else None
    objectives = further.tolist() if np.ndim(further) else []
    return Record(float(total), int(steps), descriptors.tolist(), objectives, observed, observations)


def _layers(env: Any) -> Iterator[Any]:
    """It, and all the wrappers and environments within it that are in this process."""
    yield env
    if isinstance(env, gymnasium.Wrapper | VectorWrapper):
        yield from _layers(env.env)
    elif isinstance(env, SyncVectorEnv):
        for inner in env.envs:
            yield from _layers(inner)


def _holders(env: Any, attribute: str) -> list[Any]:
    """The layers that have it. An `AsyncVectorEnv` stands for those in its processes."""
    return [
        layer
        for layer in _layers(env)
        if (
            any(layer.call("has_wrapper_attr", attribute))
            if isinstance(layer, AsyncVectorEnv)
            else hasattr(layer, attribute)
        )
    ]


def _require_no_statistics(env: Any) -> None:
    for layer in _holders(env, ADAPTING):
        if any(layer.get_attr(ADAPTING)) if isinstance(layer, AsyncVectorEnv) else getattr(layer, ADAPTING):
            raise ValueError(
                "the statistics of `NormalizeObservation` and `NormalizeReward` would differ from member to member, and "
                "be lost with the environment; leave them out, since a network's `Normalizer` does that work"
            )


class _Environment:
    def __init__(self, env: Any, rules: Rules, is_own: bool) -> None:
        _require_no_statistics(env)
        self.env, self.rules, self._is_own = env, rules, is_own
        self.encoder, self.decoder = codecs(env)
        self.is_choice = isinstance(getattr(env, "single_action_space", env.action_space), gymnasium.spaces.Discrete)

    def _announce(self, job: Job) -> None:
        for layer in _holders(self.env, TRAINING):
            if isinstance(layer, AsyncVectorEnv):
                layer.set_attr(TRAINING, job.is_training)
            else:
                setattr(layer, TRAINING, job.is_training)

    def close(self) -> None:
        if self._is_own:
            self.env.close()


class SinglePlayer(_Environment):
    """Plays one episode after another."""

    _actor: _native.Actor | None = None

    def play(self, network: Network, job: Job) -> Records:
        self._announce(job)
        if self._actor is None or job.is_recorded:
            width, space = self.decoder.width, self.env.observation_space
            low, high = self.decoder.bounds or ([-math.inf] * width, [math.inf] * width)
            takes_rows = isinstance(space, gymnasium.spaces.Box) and len(space.shape) == 1
            bounds = list(zip(low, high, strict=True))
            self._actor = _native.Actor(unwrap(network), bounds, self.encoder.encode, takes_rows)
        return [self._episode(self._actor, job, episode) for episode in job.episodes]

    def _episode(self, actor: _native.Actor, job: Job, episode: Episode) -> Record:
        (_, decode, bounds), act, step, isnan = self.decoder, actor.act, self.env.step, math.isnan
        actor.begin(episode.genome, job.is_watched or job.is_recorded)
        observation, _ = self.env.reset(seed=episode.seed)
        total, steps, terminated, truncated = 0.0, 0, False, False
        further: Any = 0.0
        while not (terminated or truncated or isnan(total)):
            outputs = act(observation)
            if outputs is None:
                total = math.nan
                break
            observation, reward, terminated, truncated, _ = step(outputs if bounds else decode(outputs))
            if isinstance(reward, np.ndarray) and reward.size > 1:
                reward, further = reward[0], further + reward[1:].astype(np.float64)
            total += float(reward)
            steps += 1
        return _record(self.rules, job, (total, further, steps, bool(terminated), observation), actor.seen())


class VectorPlayer(_Environment):
    """Plays an episode in each sub-environment at once. What one does after its episode's end is ignored."""

    _agents: _native.Agents | None = None

    def play(self, network: Network, job: Job) -> Records:
        self._announce(job)
        if job.is_recorded:
            self._agents = None
        size = self.env.num_envs
        waves = [job.episodes[first : first + size] for first in range(0, len(job.episodes), size)]
        return [record for wave in waves for record in self._wave(network, job, wave)]

    def _seat(self, network: Network, genomes: list[Floats]) -> _native.Agents:
        """Agents with these genomes, and a clean state."""
        if self._agents is None:
            self._agents = _native.Agents(unwrap(network), len(genomes), "cpu", False)
        self._agents.set_genomes(np.arange(len(genomes), dtype=np.uintp), np.stack(genomes))
        self._agents.reset(np.ones(len(genomes), np.uint8))
        return self._agents

    def _wave(self, network: Network, job: Job, episodes: list[Episode]) -> Records:
        env, size = self.env, self.env.num_envs
        mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        padded = episodes + episodes[-1:] * (size - len(episodes))
        agents = self._seat(network, [episode.genome for episode in padded])
        # Any other vector environment has one generator for all its sub-environments.
        takes_seeds = isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv)
        observations, _ = env.reset(seed=[episode.seed for episode in padded] if takes_seeds else episodes[0].seed)

        playing, totals, steps = np.arange(size) < len(episodes), np.zeros(size), np.zeros(size, int)
        seen: list[Floats] = []
        records: dict[int, Record] = {}
        further: Any = np.zeros(size)

        def end(rows: Any, terminated: Any, batch: Any, finals: Any) -> None:
            lasts = list(iterate(env.observation_space, batch)) if self.rules.describe else [None] * size
            for row in np.flatnonzero(rows).tolist():
                last = lasts[row] if finals is None or finals[row] is None else finals[row]
                ending = (totals[row], further[row], steps[row], bool(terminated[row]), last)
                records[row] = _record(self.rules, job, ending, [inputs[row] for inputs in seen])
                playing[row] = False

        while playing.any():
            inputs = self.encoder.encode(observations, (size,))
            if job.is_watched or job.is_recorded:
                seen.append(inputs)
            outputs = agents.step(inputs)
            broken = np.isnan(outputs).any(axis=1)
            if broken.any():
                outputs[broken], totals[broken] = 0.0, math.nan
                end(playing & broken, np.zeros(size, bool), observations, None)
            observations, rewards, terminated, truncated, infos = env.step(self.decoder.decode(outputs))
            if np.ndim(rewards) == 2:
                rewards, further = rewards[:, 0], further.reshape(size, -1) + rewards[:, 1:]
            totals[playing] += np.asarray(rewards)[playing]
            steps += 1
            over = np.logical_or(terminated, truncated)
            ended = playing & (over | np.isnan(totals))
            if ended.any():
                end(
                    ended, terminated, observations, infos.get("final_obs") if mode == AutoresetMode.SAME_STEP else None
                )
            if mode == AutoresetMode.DISABLED and over.any():
                observations, _ = env.reset(options={"reset_mask": over})
        return [records[row] for row in range(len(episodes))]


def player_of(env: Any, rules: Rules, is_own: bool) -> SinglePlayer | VectorPlayer:
    """The player of `env`, which closes it if it `is_own`."""
    if not isinstance(env, gymnasium.Env | VectorEnv):
        raise TypeError(f"the task must be or make a Gymnasium environment, not {type(env).__name__}")
    return (VectorPlayer if isinstance(env, VectorEnv) else SinglePlayer)(env, rules, is_own)


def new_player(make: Callable[[], Any], rules: Rules) -> SinglePlayer | VectorPlayer:
    """The player of the environment that `make` gives."""
    return player_of(make(), rules, is_own=True)


def make(name: str, arguments: dict[str, Any]) -> Any:
    """The environment with this id."""
    try:
        return gymnasium.make(name, **arguments)
    except gymnasium.error.Error as error:
        raise ValueError(f"Gymnasium cannot make `{name}`: {error}") from error
