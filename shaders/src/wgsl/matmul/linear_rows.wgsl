// x·Wᵀ with shared weights for eight rows at once, if there are too few for tiles to fill the device. Threads
// divide the work as in `linear.wgsl`, and each weight that they load serves all the rows.

// What a thread fetches of $LANES inputs, while the last ones are summed: its own weights, and one input of all the rows
// for its team.
struct Fetched {
    weights: array<vec4f, 8>,
    inputs: mat2x4f,
}

var<workgroup> staged_rows: array<mat2x4f, WORKGROUP>;

fn $run(corner: At, lane: u32, block: u32) {
    let row = corner.row * $PARTS + corner.part;
    let first = 4u * (block * $SPAN + lane % $SPAN);
    let group = min(first, $WIDTH - 1u) / 4u;
    var at: array<At, 8>;
    {% filter unroll %}
    for (var r = 0u; r < 8u; r++) {
        at[r] = $at(row + r);
    }
    {% endfilter %}
    let sums = $row_sums0(at, group, lane);
    let others = $other_sums(at, group, lane);
    {% filter unroll %}
    for (var r = 0u; r < 8u; r++) {
        {% filter unroll %}
        for (var i = 0u; i < 4u; i++) {
            if corner.live && lane < $SPAN && first + i < $WIDTH {
                $emit(at[r], first + i, $joined(sums[r][i], others[r][i]));
            }
        }
        {% endfilter %}
    }
    {% endfilter %}
}
