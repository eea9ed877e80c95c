// The noise of perturbed agents, as in `perturbation.rs` of the tensor crate.

// By slot: the two halves of a key, the scale and the rank.
@group(1) @binding(3) var<storage, read> perturbations: array<vec4f>;

const MAX_RANK = 8u;

fn rank(at: At) -> u32 {
    return clamp(u32(perturbations[at.slot].w), 1u, MAX_RANK);
}

fn stream(at: At, tensor: u32) -> vec2u {
    return tensor_stream(vec2u(perturbations[at.slot].xy), tensor);
}
