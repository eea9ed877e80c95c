// Four outputs of the matrix at `#`. The whole workgroup must call it.

fn $sum#(at: At, group: u32, lane: u32) -> vec4f {
    const PARTS = $LANES / $SPAN;
    const TURNS = $DEPTH / $TERMS#;
    let part = lane / $SPAN;
    var sum = vec4f();
    if part == 0u {
        sum = $base#(at, group);
    }
    // The loads of a batch are under way together.
    const BATCH = select(1u, 8u, $TERMS# == 1u);
    const WHOLE = TURNS / PARTS / BATCH * BATCH;
    for (var turn = 0u; turn < WHOLE; turn += BATCH) {
        for (var i = 0u; i < 8u; i++) { // UNROLL
            if i < BATCH {
                sum += $terms#(at, group, (turn + i) * PARTS + part);
            }
        }
    }
    for (var i = 0u; i < 7u; i++) { // UNROLL
        if i < TURNS / PARTS % BATCH {
            sum += $terms#(at, group, (WHOLE + i) * PARTS + part);
        }
    }
    if part < TURNS % PARTS {
        sum += $terms#(at, group, TURNS / PARTS * PARTS + part);
    }
    return team_sum(sum, lane, $LANES, $SPAN);
}
