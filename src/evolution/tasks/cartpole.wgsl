// cartpole.rs in f32. A network with two inputs sees only the first and the third number of the state.

const FALLEN = 0.20943951;

fn observe(state: State) -> Observation {
    var seen: Observation;
    seen[1] = state[1];
    seen[0] = state[0];
    seen[OBSERVATIONS / 2u] = state[2];
    seen[OBSERVATIONS - 1u] = state[1u + OBSERVATIONS / 2u];
    return seen;
}

fn act(state: ptr<function, State>, outputs: Outputs) -> Step {
    let old = *state;
    let sine = sin(old[2]);
    let cosine = cos(old[2]);
    let push = (select(-10.0, 10.0, outputs[1] > outputs[0]) + 0.05 * old[3] * old[3] * sine) / 1.1;
    let tipping = (9.8 * sine - cosine * push) / (0.5 * (4.0 / 3.0 - 0.1 * cosine * cosine / 1.1));
    let rates = vec4f(old[1], push - 0.05 * tipping * cosine / 1.1, old[3], tipping);
    let next = vec4f(old[0], old[1], old[2], old[3]) + 0.02 * rates;
    *state = State(next.x, next.y, next.z, next.w);
    return Step(1.0, abs(next.x) > 2.4 || abs(next.z) > FALLEN);
}

fn describe(state: State) -> vec2f {
    return saturate(0.5 + 0.5 * vec2f(state[0] / 2.4, state[2] / FALLEN));
}
