// As `linear_sum.wgsl`, for eight rows.

fn $row_sums#(at: array<At, 8>, group: u32, lane: u32) -> array<vec4f, 8> {
    const PARTS = $LANES / $SPAN;
    const TURNS = $DEPTH / $TERMS#;
    const BATCH = select(1u, 4u, $TERMS# == 1u);
    const BATCHES = TURNS / PARTS / BATCH;
    let part = lane / $SPAN;
    var sums: array<vec4f, 8>;
    for (var batch = 0u; batch < BATCHES; batch++) {
        for (var i = 0u; i < 4u; i++) { // UNROLL
            if i < BATCH {
                for (var r = 0u; r < 8u; r++) { // UNROLL
                    sums[r] += $terms#(at[r], group, (batch * PARTS + part) * BATCH + i);
                }
            }
        }
    }
    for (var turn = BATCHES * BATCH * PARTS + part; turn < TURNS; turn += PARTS) {
        for (var r = 0u; r < 8u; r++) { // UNROLL
            sums[r] += $terms#(at[r], group, turn);
        }
    }
    for (var r = 0u; r < 8u; r++) { // UNROLL
        sums[r] = team_sum(sums[r], lane, $LANES, $SPAN) + $base#(at[r], group);
    }
    return sums;
}
