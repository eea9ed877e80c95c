// RMS norm and layer norm. A team takes a row, and each lane every $LANES-th element.

fn $run(at: At, lane: u32, block: u32) {
    var mean = 0.0;
    if $CENTERED {
        for (var i = lane; i < $WIDTH; i += $LANES) {
            mean += $input0(at, i);
        }
        mean = team_sum(vec4f(mean), lane, $LANES, 1u).x / f32($WIDTH);
    }
    var squares = 0.0;
    for (var i = lane; i < $WIDTH; i += $LANES) {
        let gap = $input0(at, i) - mean;
        squares += gap * gap;
    }
    let scale = inverseSqrt(team_sum(vec4f(squares), lane, $LANES, 1u).x / f32($WIDTH) + $EPSILON);
    for (var i = lane; i < $WIDTH; i += $LANES) {
        let normal = ($input0(at, i) - mean) * scale;
        $emit(at, i, normal * ($weight0(at, i, 0u) + $OFFSET) + $weight1(at, i, 0u));
    }
}
