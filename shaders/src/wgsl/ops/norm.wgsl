// RMS norm and layer norm. A team takes a row, and each lane every $LANES-th element.

fn $has(iteration: u32, lane: u32) -> bool {
    return iteration < $WIDTH / $LANES || lane < $WIDTH % $LANES;
}

// With no branch, all the loads of a pass are under way together.
fn $gap(at: At, iteration: u32, lane: u32, mean: f32) -> f32 {
    return select(0.0, $input0(at, min(iteration * $LANES + lane, $WIDTH - 1u)) - mean, $has(iteration, lane));
}

fn $run(at: At, lane: u32, block: u32) {
    var mean = 0.0;
    if $CENTERED {
        {% filter unroll %}
        for (var iteration = 0u; iteration < {{ repeats }}u; iteration++) {
            mean += $gap(at, iteration, lane, 0.0);
        }
        {% endfilter %}
        mean = team_sum(vec4f(mean), lane, $LANES, 1u).x / f32($WIDTH);
    }
    var squares = 0.0;
    {% filter unroll %}
    for (var iteration = 0u; iteration < {{ repeats }}u; iteration++) {
        let gap = $gap(at, iteration, lane, mean);
        squares += gap * gap;
    }
    {% endfilter %}
    let scale = inverseSqrt(team_sum(vec4f(squares), lane, $LANES, 1u).x / f32($WIDTH) + $EPSILON);
    {% filter unroll %}
    for (var iteration = 0u; iteration < {{ repeats }}u; iteration++) {
        let i = min(iteration * $LANES + lane, $WIDTH - 1u);
        let value = $gap(at, iteration, lane, mean) * scale * ($weight0(at, i, 0u) + $OFFSET) + $weight1(at, i, 0u);
        if $has(iteration, lane) {
            $emit(at, i, value);
        }
    }
    {% endfilter %}
}
