// The four numbers of each member's perturbation. A thread takes one member.

{% include "variation/common" %}

@compute @workgroup_size(WORKGROUP)
fn main(
    @builtin(workgroup_id) group: vec3u,
    @builtin(num_workgroups) groups: vec3u,
    @builtin(local_invocation_index) thread: u32,
) {
    let index = (group.y * groups.x + group.x) * WORKGROUP + thread;
    if index < job.members {
        let member = job.first_member + index;
        let key = vec2f(perturbation_key(member >> job.is_mirrored));
        let start = job.output_start + 4u * index;
        output[start] = key.x;
        output[start + 1u] = key.y;
        output[start + 2u] = select(job.scale, -job.scale, (member & job.is_mirrored) == 1u);
        output[start + 3u] = f32(job.rank);
    }
}
