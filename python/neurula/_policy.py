"""A network that acts in an environment."""

from typing import Any

from ._agents import Agents
from ._network import Network


class Policy:
    """Takes an environment's observations to its actions, as `evolve` does. Call it with an observation.

    Args:
        network: Such as a champion.
        env: A Gymnasium environment or vector environment, of which only the spaces are read.
    """

    def __init__(self, network: Network, env: Any) -> None:
        from ._spaces import codecs

        self._encoder, self._decoder = codecs(env)
        self._lead = (env.num_envs,) if hasattr(env, "single_observation_space") else ()
        self._agents = Agents(network, self._lead[0] if self._lead else 1, backend="cpu")
        if (network.inputs, network.outputs) != (self._encoder.width, self._decoder.width):
            raise ValueError(
                f"the environment has {self._encoder.width} observations and {self._decoder.width} actions, but the "
                f"network takes {network.inputs or 'tokens'} and has {network.outputs} outputs"
            )

    def __call__(self, observation: Any) -> Any:
        inputs = self._encoder.encode(observation, self._lead).reshape(-1, self._encoder.width)
        return self._decoder.decode(self._agents.step(inputs).reshape(*self._lead, -1))

    def __reduce__(self) -> Any:
        raise TypeError("a `Policy` cannot be pickled; keep its network")

    def reset(self, mask: Any = None) -> None:
        """Clears the recurrent state for a new episode. With a vector environment, a `mask` says of which ones."""
        self._agents.reset(mask)
