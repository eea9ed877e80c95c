"""Teaches Gymnasium's Hopper to hop, and draws a stride of it in walker.png.

    pip install '.[mujoco]'
    python examples/walker.py

It takes a few minutes. Run it again, and it goes on where it was stopped. On a machine with no screen, set MUJOCO_GL=egl
or MUJOCO_GL=osmesa.
"""

import gymnasium
import imageio.v3 as imageio
import numpy as np

import neurula as nr

#: The steps that are drawn, once it has got going.
STRIDE = range(400, 480, 10)


def main() -> None:
    result = nr.evolve(
        "Hopper-v5",
        strategy="ars",
        population=16,
        top=4,
        sigma=0.025,
        learning_rate=0.01,
        # With this reward in training, a hopper that stands still would win.
        alive_bonus=1,
        steps=7_000_000,
        target=3300,
        seed=1,
        out="runs/walker",
        resume=True,
    )
    print(f"After {result.steps:,} steps the champion scores {result.score:.0f}. See {result.folder}/report.html.")

    with gymnasium.make("Hopper-v5", render_mode="rgb_array", camera_name="track", width=130, height=240) as env:
        policy, frames = nr.Policy(result.champion, env), []
        observation, _ = env.reset(seed=0)
        for step in range(STRIDE.stop):
            observation, *_ = env.step(policy(observation))
            if step in STRIDE:
                frames.append(np.asarray(env.render()))
    imageio.imwrite("walker.png", np.hstack(frames))
    print("Wrote walker.png.")


if __name__ == "__main__":
    main()
