// As `linear_sum.wgsl`, for eight rows.

fn $fetch#(at: array<At, 8>, group: u32, lane: u32, first: u32) -> Fetched {
    var fetched: Fetched;
    for (var i = 0u; i < 8u; i++) { // UNROLL
        let k = first + min(i, $SPAN - 1u) * ($LANES / $SPAN) + lane / $SPAN;
        fetched.weights[i] = $parameter#(at[0], group, min(k, $DEPTH - 1u));
        fetched.inputs[i / 4u][i % 4u] = $input0(at[i], min(first + lane, $DEPTH - 1u));
    }
    return fetched;
}

fn $row_sums#(at: array<At, 8>, group: u32, lane: u32) -> array<vec4f, 8> {
    const PARTS = $LANES / $SPAN;
    let part = lane / $SPAN;
    var sums: array<vec4f, 8>;
    if $TERMS# > 1u {
        for (var turn = part; turn < $DEPTH / $TERMS#; turn += PARTS) {
            for (var r = 0u; r < 8u; r++) { // UNROLL
                sums[r] += $terms#(at[r], group, turn);
            }
        }
    }
    var next = $fetch#(at, group, lane, 0u);
    for (var first = 0u; $TERMS# == 1u && first < $DEPTH; first += $LANES) {
        workgroupBarrier();
        staged_rows[thread] = next.inputs;
        workgroupBarrier();
        let weights = next.weights;
        if first + $LANES < $DEPTH {
            next = $fetch#(at, group, lane, first + $LANES);
        }
        for (var i = 0u; i < 8u; i++) { // UNROLL
            if i < $SPAN && ($DEPTH % $LANES == 0u || first + i * PARTS + part < $DEPTH) {
                let x = staged_rows[thread - lane + i * PARTS + part];
                for (var r = 0u; r < 4u; r++) { // UNROLL
                    sums[r] += x[0][r] * weights[i];
                    sums[r + 4u] += x[1][r] * weights[i];
                }
            }
        }
    }
    for (var r = 0u; r < 8u; r++) { // UNROLL
        sums[r] = team_sum(sums[r], lane, $LANES, $SPAN) + $base#(at[r], group);
    }
    return sums;
}
