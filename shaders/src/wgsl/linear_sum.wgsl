// `start` plus four outputs of the matrix at `#`. The whole workgroup must call it.

fn $sum#(at: At, group: u32, lane: u32, start: vec4f) -> vec4f {
    const PARTS = $LANES / $SPAN;
    const TURNS = $DEPTH / $TERMS#;
    let part = lane / $SPAN;
    var sum = select(vec4f(), start, part == 0u);
    for (var turn = 0u; turn < TURNS / PARTS; turn++) {
        sum += $terms#(at, group, turn * PARTS + part);
    }
    if part < TURNS % PARTS {
        sum += $terms#(at, group, TURNS / PARTS * PARTS + part);
    }
    return team_sum(sum, lane, $LANES, $SPAN);
}
