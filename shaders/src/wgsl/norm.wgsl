// RMS norm and layer norm. A team takes a row, and each lane every $LANES-th element.

fn $has(turn: u32, lane: u32) -> bool {
    return turn < $WIDTH / $LANES || lane < $WIDTH % $LANES;
}

// With no branch, all the loads of a pass are under way together.
fn $gap(at: At, turn: u32, lane: u32, mean: f32) -> f32 {
    return select(0.0, $input0(at, min(turn * $LANES + lane, $WIDTH - 1u)) - mean, $has(turn, lane));
}

fn $run(at: At, lane: u32, block: u32) {
    var mean = 0.0;
    if $CENTERED {
        for (var turn = 0u; turn < REPEATSu; turn++) { // UNROLL
            mean += $gap(at, turn, lane, 0.0);
        }
        mean = team_sum(vec4f(mean), lane, $LANES, 1u).x / f32($WIDTH);
    }
    var squares = 0.0;
    for (var turn = 0u; turn < REPEATSu; turn++) { // UNROLL
        let gap = $gap(at, turn, lane, mean);
        squares += gap * gap;
    }
    let scale = inverseSqrt(team_sum(vec4f(squares), lane, $LANES, 1u).x / f32($WIDTH) + $EPSILON);
    for (var turn = 0u; turn < REPEATSu; turn++) { // UNROLL
        let i = min(turn * $LANES + lane, $WIDTH - 1u);
        let value = $gap(at, turn, lane, mean) * scale * ($weight0(at, i, 0u) + $OFFSET) + $weight1(at, i, 0u);
        if $has(turn, lane) {
            $emit(at, i, value);
        }
    }
}
