// Four outputs of the matrix at `#`. The whole workgroup must call it.

fn $sum#(at: At, group: u32, lane: u32) -> vec4f {
    const PARTS = $LANES / $SPAN;
    const TURNS = $DEPTH / $TERMS#;
    let part = lane / $SPAN;
    var sum = vec4f();
    if part == 0u {
        sum = $base#(at, group);
    }
    for (var turn = 0u; turn < TURNS / PARTS; turn++) {
        sum += $terms#(at, group, turn * PARTS + part);
    }
    if part < TURNS % PARTS {
        sum += $terms#(at, group, TURNS / PARTS * PARTS + part);
    }
    return team_sum(sum, lane, $LANES, $SPAN);
}
