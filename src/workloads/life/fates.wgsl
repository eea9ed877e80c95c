// A thread takes one part of the rows, and has one agent there die and another breed.

struct Part {
    first: u32,
    rows: u32,
    seed: u32,
}

@group(0) @binding(0) var<storage, read_write> fates: array<Fate>;
// The last is only padding.
@group(0) @binding(1) var<storage, read_write> parts: array<Part>;

// A linear congruential generator, whose high bits are folded over the weak low ones.
fn draw(part: u32) -> u32 {
    parts[part].seed = parts[part].seed * 1664525u + 1013904223u;
    return parts[part].seed ^ (parts[part].seed >> 16u);
}

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x + 1u < arrayLength(&parts) {
        let part = parts[id.x];
        let dead = draw(id.x) % part.rows;
        let mother = (dead + 1u + draw(id.x) % (part.rows - 1u)) % part.rows;
        fates[part.first + dead].dies = 1u;
        fates[part.first + mother].children = 1u;
    }
}
