// One operation over all rows. A team takes one block of one row or, if the operation carries state
// through time itself, of one agent. Intermediates are in a buffer, one matrix after another.

@group(0) @binding(4) var<storage, read_write> scratch: array<f32>;

fn scratch_index(at: At, offset: u32, stride: u32) -> u32 {
    return offset * run.agents * run.steps + at.row * stride;
}

fn sequence_length() -> u32 {
    return run.steps;
}

// Each part of a row counts as a row here.
fn $at(row: u32) -> At {
    let rows_per_agent = select(run.steps, 1u, $WHOLE_SEQUENCES);
    return in_part(locate(row / $PARTS / rows_per_agent, row / $PARTS % rows_per_agent), row % $PARTS);
}

@compute @workgroup_size(WORKGROUP)
fn main(
    @builtin(workgroup_id) group: vec3u,
    @builtin(num_workgroups) groups: vec3u,
    @builtin(local_invocation_index) index: u32,
) {
    thread = index;
    let team = (group.y * groups.x + group.x) * (WORKGROUP / $LANES) + index / $LANES;
    $run($at(team / $BLOCKS * $ROWS), index % $LANES, team % $BLOCKS);
}
