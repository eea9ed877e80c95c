// mountain_car.rs in f32.

fn observe(state: State) -> Observation {
    return Observation(state[0], state[1]);
}

fn act(state: ptr<function, State>, outputs: Outputs) -> Step {
    let old = *state;
    let force = clamp(outputs[0], -1.0, 1.0);
    let free = clamp(old[1] + 0.0015 * force - 0.0025 * cos(3.0 * old[0]), -0.07, 0.07);
    let place = clamp(old[0] + free, -1.2, 0.6);
    let speed = select(free, max(free, 0.0), place <= -1.2);
    *state = State(place, speed, min(old[2], place), max(old[3], place));
    let has_arrived = place >= 0.45 && speed >= 0.0;
    return Step(100.0 * f32(has_arrived) - 0.1 * force * force, has_arrived);
}

fn describe(state: State) -> vec2f {
    return saturate((vec2f(state[2], state[3]) + 1.2) / 1.8);
}
