// x·Wᵀ on matrix units, where the weights are f16 and the inputs have been rounded to it. Sums are f32.
//
// A workgroup takes a tile of 128 rows by 256 outputs. Each of its eight subgroups keeps 64 by 64 sums, as 4 by 4
// cooperative matrices. Both operands pass through workgroup memory, 32 inputs at a time, and the next 32 are fetched
// meanwhile.

// Each line has two elements of padding, which put neighbouring lines in different banks.
var<workgroup> staged_inputs: array<vec4<f16>, 128u * 10u>;  // [row][four inputs]
var<workgroup> staged_weights: array<vec4<f16>, 32u * 66u>;  // [input][group of outputs]
var<workgroup> finished: array<vec4f, 8u * 64u>;             // [subgroup][row][group of outputs]

fn $input_or_zero(at: At, k: u32) -> f32 {
    return select(0.0, $input0(at, min(k, $DEPTH - 1u)), $DEPTH % 32u == 0u || k < $DEPTH);
}

fn $four_inputs(at: At, k: u32) -> vec4<f16> {
    return vec4<f16>(vec4f($input_or_zero(at, k), $input_or_zero(at, k + 1u), $input_or_zero(at, k + 2u), $input_or_zero(at, k + 3u)));
}

fn $four_weights(at: At, group: u32, k: u32) -> vec4<f16> {
    let weights = $parameter0(at, min(group, ($WIDTH - 1u) / 4u), min(k, $DEPTH - 1u));
    return vec4<f16>(select(vec4f(), weights, $DEPTH % 32u == 0u || k < $DEPTH));
}

fn $run(corner: At, lane: u32, block: u32) {
    let first_row = corner.row * $PARTS + corner.part;
    let down = lane / 128u * 64u;
    let across = lane / 32u % 4u * 16u;
    var rows: array<At, 4>;
    {% filter unroll %}
    for (var i = 0u; i < 4u; i++) {
        rows[i] = $at(first_row + 32u * i + lane / 8u);
    }
    {% endfilter %}
    var sums: array<coop_mat16x16<f32, C>, 16>;
    var inputs: array<vec4<f16>, 4>;
    var weights: array<vec4<f16>, 8>;

    // The first iteration only fetches, and the last fetches in vain.
    for (var first = 0u; first < $DEPTH + 32u; first += 32u) {
        workgroupBarrier();
        {% filter unroll %}
        for (var i = 0u; i < 4u; i++) {
            staged_inputs[(32u * i + lane / 8u) * 10u + lane % 8u] = inputs[i];
        }
        {% endfilter %}
        {% filter unroll %}
        for (var i = 0u; i < 8u; i++) {
            staged_weights[(4u * i + lane / 64u) * 66u + lane % 64u] = weights[i];
        }
        {% endfilter %}
        workgroupBarrier();
        let next = min(first, ($DEPTH - 1u) / 32u * 32u);
        {% filter unroll %}
        for (var i = 0u; i < 4u; i++) {
            inputs[i] = $four_inputs(rows[i], next + lane % 8u * 4u);
        }
        {% endfilter %}
        {% filter unroll %}
        for (var i = 0u; i < 8u; i++) {
            weights[i] = $four_weights(corner, 64u * block + lane % 64u, next + 4u * i + lane / 64u);
        }
        {% endfilter %}
        {% filter unroll %}
        for (var half = 0u; half < 2u; half++) {
            var right: array<coop_mat16x16<f16, B>, 4>;
            {% filter unroll %}
            for (var j = 0u; j < 4u; j++) {
                right[j] = coopLoadT<coop_mat16x16<f16, B>>(&staged_weights[16u * half * 66u + across + 4u * j], 66u);
            }
            {% endfilter %}
            {% filter unroll %}
            for (var i = 0u; i < 4u; i++) {
                let left = coopLoadT<coop_mat16x16<f16, A>>(&staged_inputs[(down + 16u * i) * 10u + 4u * half], 10u);
                {% filter unroll %}
                for (var j = 0u; j < 4u; j++) {
                    sums[4u * i + j] = coopMultiplyAdd(left, right[j], sums[4u * i + j]);
                }
                {% endfilter %}
            }
            {% endfilter %}
        }
        {% endfilter %}
    }

    {% filter unroll %}
    for (var i = 0u; i < 16u; i++) {
        workgroupBarrier();
        coopStoreT(sums[i], &finished[lane / 32u * 64u], 4u);
        workgroupBarrier();
        if corner.live {
            $emit_finished(first_row + down + i / 4u * 16u, 64u * block + across + i % 4u * 4u, lane);
        }
    }
    {% endfilter %}
}

// A subgroup's 16 by 16 sums, from this row and group on.
fn $emit_finished(row: u32, first_group: u32, lane: u32) {
    for (var place = lane % 32u; place < 64u; place += 32u) {
        let at = $at(row + place / 4u);
        let group = first_group + place % 4u;
        let values = finished[lane / 32u * 64u + place] + $base0(at, min(group, ($WIDTH - 1u) / 4u));
        {% filter unroll %}
        for (var i = 0u; i < 4u; i++) {
            if 4u * group + i < $WIDTH {
                $emit(at, 4u * group + i, values[i]);
            }
        }
        {% endfilter %}
    }
}
