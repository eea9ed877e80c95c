// `Noise` of neurula-tensor, and the normal numbers that `Birth` there describes.

{% include "prelude/circle" %}

fn mixed(words: vec2u, rotation: u32) -> vec2u {
    let sum = words.x + words.y;
    return vec2u(sum, ((words.y << rotation) | (words.y >> (32u - rotation))) ^ sum);
}

fn four_rounds(words: vec2u, rotations: vec4u) -> vec2u {
    return mixed(mixed(mixed(mixed(words, rotations.x), rotations.y), rotations.z), rotations.w);
}

fn threefry(key: vec2u, counter: vec2u) -> vec2u {
    const ODD = vec4u(13u, 15u, 26u, 6u);
    const EVEN = vec4u(17u, 29u, 16u, 24u);
    let parity = key.x ^ key.y ^ 0x1bd11bdau;
    var w = four_rounds(counter + key, ODD) + vec2u(key.y, parity + 1u);
    w = four_rounds(w, EVEN) + vec2u(parity, key.x + 2u);
    w = four_rounds(w, ODD) + vec2u(key.x, key.y + 3u);
    w = four_rounds(w, EVEN) + vec2u(key.y, parity + 4u);
    return four_rounds(w, ODD) + vec2u(parity, key.x + 5u);
}

fn fork(key: vec2u, label: u32) -> vec2u {
    return fork_wide(key, vec2u(label, 0u));
}

fn fork_wide(key: vec2u, label: vec2u) -> vec2u {
    return threefry(vec2u(~key.x, key.y ^ 0x9e3779b9u), label);
}

fn unit(bits: u32) -> f32 {
    return f32(bits >> 8u) / 16777216.0;
}

// The Box-Muller pair at a counter: the normal with the cosine, then the one with the sine.
fn normal_pair(key: vec2u, counter: vec2u) -> vec2f {
    let bits = threefry(key, counter);
    let radius = sqrt(max(-2.0 * log(1.0 - unit(bits.x)), 0.0));
    // Half a turn less changes both signs.
    return -radius * on_circle(unit(bits.y) - 0.5);
}
