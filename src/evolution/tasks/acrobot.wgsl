// acrobot.rs in f32.

const HALF_TURN = 3.14159265;

fn rates(at: vec4f, torque: f32) -> vec4f {
    let sine = sin(at.y);
    let inertia = 3.5 + cos(at.y);
    let coupling = 1.25 + 0.5 * cos(at.y);
    let elbow_load = 4.9 * sin(at.x + at.y);
    let whole_load = 14.7 * sin(at.x) + elbow_load - sine * at.w * (0.5 * at.w + at.z);
    let elbow_gain = (torque + coupling / inertia * whole_load - 0.5 * at.z * at.z * sine - elbow_load)
        / (1.25 - coupling * coupling / inertia);
    return vec4f(at.zw, -(coupling * elbow_gain + whole_load) / inertia, elbow_gain);
}

fn observe(state: State) -> Observation {
    return Observation(cos(state[0]), sin(state[0]), cos(state[1]), sin(state[1]), state[2], state[3]);
}

fn act(state: ptr<function, State>, outputs: Outputs) -> Step {
    let torque = select(select(-1.0, 0.0, outputs[1] > outputs[0]), 1.0, outputs[2] > max(outputs[0], outputs[1]));
    let old = vec4f((*state)[0], (*state)[1], (*state)[2], (*state)[3]);
    let a = rates(old, torque);
    let b = rates(old + 0.1 * a, torque);
    let c = rates(old + 0.1 * b, torque);
    let next = old + 0.2 / 6.0 * (a + 2.0 * (b + c) + rates(old + 0.2 * c, torque));
    let angles = next.xy - 2.0 * HALF_TURN * round(next.xy / (2.0 * HALF_TURN));
    let spins = clamp(next.zw, -HALF_TURN * vec2f(4.0, 9.0), HALF_TURN * vec2f(4.0, 9.0));
    *state = State(angles.x, angles.y, spins.x, spins.y);
    let is_up = -cos(angles.x) - cos(angles.x + angles.y) > 1.0;
    return Step(f32(is_up) - 1.0, is_up);
}

fn describe(state: State) -> vec2f {
    return saturate(0.5 + 0.5 * vec2f(state[0], state[1]) / HALF_TURN);
}
