// Stores the input for the next time step, and passes it on.

fn $element(at: At, i: u32) -> f32 {
    let value = $input0(at, i);
    if at.live {
        memory[$state(at) + i] = value;
    }
    return value;
}
