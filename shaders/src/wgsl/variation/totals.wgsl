// Adds up `members` rows of `input`, in a fixed order. A workgroup takes LANES columns, and each of its teams every
// eighth row.

{% include "variation/common" %}

var<workgroup> partial: array<f32, WORKGROUP>;

@compute @workgroup_size(WORKGROUP)
fn main(
    @builtin(workgroup_id) group: vec3u,
    @builtin(num_workgroups) groups: vec3u,
    @builtin(local_invocation_index) thread: u32,
) {
    let column = (group.y * groups.x + group.x) * LANES + thread % LANES;
    var sum = 0.0;
    for (var row = thread / LANES; row < job.members; row += WORKGROUP / LANES) {
        sum += input[row * job.row_length + min(column, job.row_length - 1u)];
    }
    partial[thread] = sum;
    workgroupBarrier();
    if thread < LANES && column < job.row_length {
        for (var other = thread + LANES; other < WORKGROUP; other += LANES) {
            sum += partial[other];
        }
        output[column] = sum;
    }
}
