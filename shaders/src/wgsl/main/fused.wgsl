// A whole small network. A team of LANES threads takes one agent through every operation, one time
// step after another, with its intermediates in workgroup memory.

const LANES = {{ lanes }}u;
const TEAM_SCRATCH = {{ team_scratch }}u;

{% include "prelude/common" %}

var<workgroup> scratch: array<f32, WORKGROUP / LANES * TEAM_SCRATCH>;

fn scratch_index(at: At, offset: u32, stride: u32) -> u32 {
    return thread / LANES * TEAM_SCRATCH + offset;
}

fn sequence_length() -> u32 {
    return 1u;
}

@compute @workgroup_size(WORKGROUP)
fn main(
    @builtin(workgroup_id) group: vec3u,
    @builtin(num_workgroups) groups: vec3u,
    @builtin(local_invocation_index) index: u32,
) {
    thread = index;
    let teams_before = (group.y * groups.x + group.x) * (WORKGROUP / LANES);
    // Where only the device knows how many agents live, the host dispatches for all their rows.
    if teams_before >= run.agents {
        return;
    }
    let first = locate(teams_before + index / LANES, 0u);
    for (var step = 0u; step < run.steps; step++) {
        network(later(first, step), index % LANES);
    }
}
