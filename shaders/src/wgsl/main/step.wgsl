// One operation over all rows. A team takes one block of one row or, if the operation carries state
// through time itself, of one agent. Intermediates are in a buffer, one matrix after another.

{% include "prelude/common" %}

@group(0) @binding(4) var<storage, read_write> scratch: array<f32>;

// For `linear_blocks.wgsl`. A copy for each product of a bundle would take registers from them all.
var<private> in_hand: array<Sixteen, 2>;

fn scratch_index(at: At, offset: u32, stride: u32) -> u32 {
    return offset * run.agents * sequence_length() + at.row * stride;
}

fn sequence_length() -> u32 {
    return select(run.steps, 1u, IS_BUNDLE);
}

// Each part of a row counts as a row here.
fn $at(row: u32) -> At {
    let rows_per_agent = select(sequence_length(), 1u, $WHOLE_SEQUENCES);
    return in_part(locate(row / $PARTS / rows_per_agent, row / $PARTS % rows_per_agent), row % $PARTS);
}

@compute @workgroup_size(WORKGROUP)
fn main(
    @builtin(workgroup_id) group: vec3u,
    @builtin(num_workgroups) groups: vec3u,
    @builtin(local_invocation_index) index: u32,
) {
    thread = index;
    // A barrier is valid only where a compiler can tell that the whole workgroup takes the same branches, so a team that
    // is a whole workgroup must not have its number from `index`.
    let teams_before = (group.y * groups.x + group.x) * (WORKGROUP / $LANES);
    let team = teams_before{{ " + index / $LANES" if has_teams else "" }};
{% if has_own_weights %}
    // Where only the device knows how many agents live, the host dispatches for all their rows.
    if teams_before / $BLOCKS * $ROWS / $PARTS / select(sequence_length(), 1u, $WHOLE_SEQUENCES) >= run.agents {
        return;
    }
{% endif %}
    $run($at(team / $BLOCKS * $ROWS), index % $LANES, team % $BLOCKS);
}
