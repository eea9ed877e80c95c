// Four outputs of the matrix at `matrix`. The whole workgroup must call it.

fn $sum{{ matrix }}(at: At, group: u32, lane: u32) -> vec4f {
    const PARTS = $LANES / $SPAN;
    const ITERATIONS = $DEPTH / $TERMS{{ matrix }};
    let part = lane / $SPAN;
    var sum = vec4f();
    if part == 0u {
        sum = $base{{ matrix }}(at, group);
    }
    // The loads of a batch are under way together.
    const BATCH = select(1u, 8u, $TERMS{{ matrix }} == 1u);
    const WHOLE = ITERATIONS / PARTS / BATCH * BATCH;
    for (var iteration = 0u; iteration < WHOLE; iteration += BATCH) {
        {% filter unroll %}
        for (var i = 0u; i < 8u; i++) {
            if i < BATCH {
                sum += $terms{{ matrix }}(at, group, (iteration + i) * PARTS + part);
            }
        }
        {% endfilter %}
    }
    {% filter unroll %}
    for (var i = 0u; i < 7u; i++) {
        if i < ITERATIONS / PARTS % BATCH {
            sum += $terms{{ matrix }}(at, group, (WHOLE + i) * PARTS + part);
        }
    }
    {% endfilter %}
    if part < ITERATIONS % PARTS {
        sum += $terms{{ matrix }}(at, group, ITERATIONS / PARTS * PARTS + part);
    }
    return team_sum(sum, lane, $LANES, $SPAN);
}
