// Moves each agent by its last output, and writes what it then senses. A thread takes one row.

@group(0) @binding(0) var<storage, read_write> senses: array<vec4f>;  // position, velocity
@group(0) @binding(1) var<storage, read> thrusts: array<vec2f>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x < arrayLength(&senses) {
        let velocity = 0.9 * senses[id.x].zw + 0.1 * thrusts[id.x];
        senses[id.x] = vec4f(senses[id.x].xy + 0.1 * velocity, velocity);
    }
}
