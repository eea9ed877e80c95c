// Copies one run of words of every slot to a bank whose slots are wider. A thread takes one word.

struct Runs {
    start: u32,  // unused, as it brings no data
    slots: u32,
    length: u32,
    old_stride: u32,
    new_stride: u32,
    old_offset: u32,
    new_offset: u32,
}

@group(0) @binding(0) var<uniform> runs: Runs;
@group(0) @binding(1) var<storage, read> old_bank: array<u32>;
@group(0) @binding(3) var<storage, read_write> new_bank: array<u32>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(num_workgroups) groups: vec3u) {
    let thread = id.y * groups.x * 64u + id.x;
    let slot = thread / runs.length;
    let word = thread % runs.length;
    if slot < runs.slots {
        new_bank[slot * runs.new_stride + runs.new_offset + word] = old_bank[slot * runs.old_stride + runs.old_offset + word];
    }
}
