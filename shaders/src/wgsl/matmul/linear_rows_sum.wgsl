// As `linear_sum.wgsl`, for eight rows.

fn $fetch{{ matrix }}(at: array<At, 8>, group: u32, lane: u32, first: u32) -> Fetched {
    var fetched: Fetched;
    {% filter unroll %}
    for (var i = 0u; i < 8u; i++) {
        let k = first + min(i, $SPAN - 1u) * ($LANES / $SPAN) + lane / $SPAN;
        fetched.weights[i] = $parameter{{ matrix }}(at[0], group, min(k, $DEPTH - 1u));
        fetched.inputs[i / 4u][i % 4u] = $input0(at[i], min(first + lane, $DEPTH - 1u));
    }
    {% endfilter %}
    return fetched;
}

fn $row_sums{{ matrix }}(at: array<At, 8>, group: u32, lane: u32) -> array<vec4f, 8> {
    const PARTS = $LANES / $SPAN;
    let part = lane / $SPAN;
    var sums: array<vec4f, 8>;
    if $TERMS{{ matrix }} > 1u {
        for (var iteration = part; iteration < $DEPTH / $TERMS{{ matrix }}; iteration += PARTS) {
            {% filter unroll %}
            for (var r = 0u; r < 8u; r++) {
                sums[r] += $terms{{ matrix }}(at[r], group, iteration);
            }
            {% endfilter %}
        }
    }
    var next = $fetch{{ matrix }}(at, group, lane, 0u);
    for (var first = 0u; $TERMS{{ matrix }} == 1u && first < $DEPTH; first += $LANES) {
        workgroupBarrier();
        staged_rows[thread] = next.inputs;
        workgroupBarrier();
        let weights = next.weights;
        if first + $LANES < $DEPTH {
            next = $fetch{{ matrix }}(at, group, lane, first + $LANES);
        }
        {% filter unroll %}
        for (var i = 0u; i < 8u; i++) {
            if i < $SPAN && ($DEPTH % $LANES == 0u || first + i * PARTS + part < $DEPTH) {
                let x = staged_rows[thread - lane + i * PARTS + part];
                {% filter unroll %}
                for (var r = 0u; r < 4u; r++) {
                    sums[r] += x[0][r] * weights[i];
                    sums[r + 4u] += x[1][r] * weights[i];
                }
                {% endfilter %}
            }
        }
        {% endfilter %}
    }
    {% filter unroll %}
    for (var r = 0u; r < 8u; r++) {
        sums[r] = team_sum(sums[r], lane, $LANES, $SPAN) + $base{{ matrix }}(at[r], group);
    }
    {% endfilter %}
    return sums;
}
