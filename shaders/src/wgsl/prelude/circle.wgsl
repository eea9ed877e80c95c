// WGSL lets a driver's `sin` and `cos` be wrong by 0.0005, and some are nearly so. This is their series.

// The sines of at most a quarter of a turn either way.
fn sin_turns(turns: vec2f) -> vec2f {
    let x = 6.28318531 * turns;
    let s = x * x;
    return x + x * s * (-1.0 / 6.0 + s * (1.0 / 120.0 + s * (-1.0 / 5040.0 + s * (1.0 / 362880.0 - s * (1.0 / 39916800.0)))));
}

// The cosine and the sine of at most half a turn either way.
fn on_circle(turns: f32) -> vec2f {
    let rest = 0.25 - abs(turns);
    return sin_turns(vec2f(rest, sign(turns) * min(abs(turns), 0.25 + rest)));
}
