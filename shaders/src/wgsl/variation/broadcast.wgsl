// Copies the first `row_length` words of `list` into each of `members` slots. A thread takes one word of one slot.

{% include "variation/common" %}

// The same buffer as `output`. As words, the bits of 16-bit weights arrive unchanged.
@group(1) @binding(0) var<storage, read_write> output_words: array<u32>;

@compute @workgroup_size(WORKGROUP)
fn main(
    @builtin(workgroup_id) group: vec3u,
    @builtin(num_workgroups) groups: vec3u,
    @builtin(local_invocation_index) thread: u32,
) {
    let index = (group.y * groups.x + group.x) * WORKGROUP + thread;
    let slot = index / job.row_length;
    let word = index % job.row_length;
    if slot < job.members {
        output_words[job.output_start + slot * job.output_stride + word] = list[word];
    }
}
