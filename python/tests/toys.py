"""Small environments whose right answers are known."""

import os
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

FILES = ["best.safetensors", "checkpoint.safetensors", "metrics.csv", "report.html"]


def files(folder):
    return [Path(folder, name).read_bytes() for name in FILES]


class Drift(gymnasium.Env):
    """Stay near 0. Each step that does not leave the track pays 1 more, and the twelfth truncates the episode."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = spaces.Box(-1, 1, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.steps = self.np_random.uniform(-1, 1), 0
        return np.array([self.place, 0.0]), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.place += 0.5 * float(action[0]) + 0.2 * self.place
        self.steps += 1
        has_left = abs(self.place) > 2
        return np.array([self.place, self.steps]), (not has_left) - abs(self.place), has_left, self.steps == 12, {}


class Fragile(Drift):
    """Its 600th step in one process raises, or ends that process."""

    def __init__(self, exits=False):
        self.total, self.exits = 0, exits

    def step(self, action):
        self.total += 1
        if self.total >= 600 and self.exits:
            os._exit(7)
        if self.total >= 600:
            raise KeyError("the spring broke")
        return super().step(action)


class Slow(Drift):
    """Once the file `slow` is there, a step takes a minute."""

    def step(self, action):
        if os.path.exists("slow"):
            Path("asleep").touch()
            time.sleep(60)
        return super().step(action)


gymnasium.register("Drift-v0", Drift)
gymnasium.register("Fragile-v0", Fragile)
gymnasium.register("Slow-v0", Slow)
