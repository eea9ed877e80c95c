// The sum of z² over a slab, for each draw. A workgroup takes one draw through all the tiles.

{% include "variation/common" %}

var<workgroup> partial: array<f32, WORKGROUP>;

@compute @workgroup_size(WORKGROUP)
fn main(
    @builtin(workgroup_id) group: vec3u,
    @builtin(num_workgroups) groups: vec3u,
    @builtin(local_invocation_index) thread: u32,
) {
    let draw = group.y * groups.x + group.x;
    let key = fork(job.key, draw);
    var sum = 0.0;
    for (var tile = 0u; tile < tiles(); tile++) {
        let normals = normals_of(key, gene_of(tile, thread));
        sum += dot(normals, normals);
    }
    partial[thread] = sum;
    for (var gap = WORKGROUP / 2u; gap > 0u; gap /= 2u) {
        workgroupBarrier();
        if thread < gap {
            partial[thread] += partial[thread + gap];
        }
    }
    if thread == 0u && draw < job.members {
        output[draw] = partial[0];
    }
}
