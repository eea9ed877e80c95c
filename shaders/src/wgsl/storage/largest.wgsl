// The most nodes and the most links among the wirings in a bank. A thread takes one slot.

struct Wirings {
    start: u32,      // unused, as it brings no data
    slots: u32,
    stride: u32,     // of a slot, in words
    offset: u32,     // of its wiring, which starts with the two counts
    parameter: u32,
}

@group(0) @binding(0) var<uniform> wirings: Wirings;
@group(0) @binding(1) var<storage, read> bank: array<u32>;
@group(0) @binding(3) var<storage, read_write> largest: array<atomic<u32>>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(num_workgroups) groups: vec3u) {
    let slot = id.y * groups.x * 64u + id.x;
    if slot < wirings.slots {
        let head = slot * wirings.stride + wirings.offset;
        atomicMax(&largest[2u * wirings.parameter], bank[head]);
        atomicMax(&largest[2u * wirings.parameter + 1u], bank[head + 1u]);
    }
}
