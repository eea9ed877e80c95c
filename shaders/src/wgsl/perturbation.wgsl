// The noise of perturbed agents, as in `perturbation.rs` of the tensor crate.

// By slot: the two halves of a key, the scale and the rank.
@group(1) @binding(3) var<storage, read> perturbations: array<vec4f>;

const MOST_RANK = 8u;

fn rank(at: At) -> u32 {
    return clamp(u32(perturbations[at.slot].w), 1u, MOST_RANK);
}

fn stream(at: At, tensor: u32) -> vec2u {
    let key = vec2u(perturbations[at.slot].xy);
    return vec2u(key.x * 0x9e3779b9u, key.y + tensor * 0x9e3779b9u);
}

fn scramble(value: u32) -> u32 {
    let once = (value ^ (value >> 16u)) * 0x7feb352du;
    let twice = (once ^ (once >> 15u)) * 0x846ca68bu;
    return twice ^ (twice >> 16u);
}

fn noise(stream: vec2u, index: u32) -> f32 {
    let bits = scramble(scramble(stream.x + index) ^ stream.y);
    let pairs = (bits & 0x00ff00ffu) + ((bits >> 8u) & 0x00ff00ffu);
    return f32(i32((pairs + (pairs >> 16u)) & 0xffffu) - 510) * 0.006765875;
}

fn four_noises(stream: vec2u, first: u32) -> vec4f {
    return vec4f(noise(stream, first), noise(stream, first + 1u), noise(stream, first + 2u), noise(stream, first + 3u));
}
