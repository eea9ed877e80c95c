// pendulum.rs in f32. The state is the spin, the angle and the sum of the torques' sizes.

const WHOLE_TURN = 6.2831853;

fn observe(state: State) -> Observation {
    return Observation(cos(state[1]), sin(state[1]), state[0]);
}

fn act(state: ptr<function, State>, outputs: Outputs) -> Step {
    let old = *state;
    let torque = clamp(outputs[0], -2.0, 2.0);
    let spin = clamp(old[0] + (15.0 * sin(old[1]) + 3.0 * torque) * 0.05, -8.0, 8.0);
    let angle = old[1] + 0.05 * spin;
    *state = State(spin, angle - WHOLE_TURN * round(angle / WHOLE_TURN), old[2] + abs(torque));
    return Step(-(old[1] * old[1] + 0.1 * old[0] * old[0] + 0.001 * torque * torque), false);
}

fn describe(state: State) -> vec2f {
    return saturate(vec2f(0.5 + state[1] / WHOLE_TURN, state[2] / 400.0));
}
