// As `linear_sum.wgsl`, for eight rows.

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
    for (var first = 0u; $TERMS# == 1u && first < $DEPTH; first += $LANES) {
        var weights: array<vec4f, 8>;
        var inputs: array<f32, 8>;
        for (var i = 0u; i < 8u; i++) { // UNROLL
            weights[i] = $parameter#(at[0], group, min(first + min(i, $SPAN - 1u) * PARTS + part, $DEPTH - 1u));
            inputs[i] = $input0(at[i], min(first + lane, $DEPTH - 1u));
        }
        workgroupBarrier();
        staged_rows[thread] = mat2x4f(inputs[0], inputs[1], inputs[2], inputs[3], inputs[4], inputs[5], inputs[6], inputs[7]);
        workgroupBarrier();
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
