// A product of many rows with shared weights.
//
// A workgroup of 16 by 16 threads takes a tile of up to four quarters: an upper and, if it is $TALL, a lower one, on
// a left and, if it is $WIDE, a right side. A quarter is 64 rows by 64 outputs, of which a thread keeps 4 by 4 sums,
// with a column for each row. In a gated product the sides are the same outputs of the two matrices.
//
// Both operands pass through workgroup memory, 16 inputs at a time, and the next 16 are fetched meanwhile. Every sum
// runs in the order of the inputs, so all sizes of tile give the same bits.

var<workgroup> staged_inputs: array<vec4f, 256u + 256u * u32($TALL)>;   // [group of rows][input]
var<workgroup> staged_weights: array<vec4f, 256u + 256u * u32($WIDE)>;  // [side][input][group of outputs]

fn $four_rows(row: u32) -> array<At, 4> {
    return array($at(row), $at(row + 1u), $at(row + 2u), $at(row + 3u));
}

fn $four_inputs(at: array<At, 4>, k: u32) -> vec4f {
    if k >= $DEPTH {
        return vec4f();
    }
    return vec4f($input0(at[0], k), $input0(at[1], k), $input0(at[2], k), $input0(at[3], k));
}

fn $emit_row(at: At, group: u32, left: vec4f, right: vec4f) {
    for (var i = 0u; i < 4u; i++) { // UNROLL
        let output = 4u * group + i;
        if output < $WIDTH {
            $emit(at, output, $joined(left[i], right[i]));
        }
        if $WIDE && !$GATED && output + 64u < $WIDTH {
            $emit(at, output + 64u, right[i]);
        }
    }
}

fn $emit_rows(at: array<At, 4>, group: u32, left_sums: mat4x4f, right_sums: mat4x4f) {
    let left = left_sums + $bases_left(at, group);
    var right = right_sums;
    if $WIDE {
        right += $bases_right(at, group + $RIGHT);
    }
    $emit_row(at[0], group, left[0], right[0]);
    $emit_row(at[1], group, left[1], right[1]);
    $emit_row(at[2], group, left[2], right[2]);
    $emit_row(at[3], group, left[3], right[3]);
}

// The groups from the left side to the right.
const $RIGHT = 16u * u32($WIDE && !$GATED);

fn $run(corner: At, lane: u32, block: u32) {
    let across = lane % 16u;
    let down = lane / 16u;
    let row = corner.row * $PARTS + corner.part + 4u * down;
    let group = block * (16u + $RIGHT) + across;
    let upper = $four_rows(row);
    let lower = $four_rows(row + 64u);
    var upper_left = mat4x4f();
    var upper_right = mat4x4f();
    var lower_left = mat4x4f();
    var lower_right = mat4x4f();

    var next = mat4x4f(
        $four_inputs(upper, across),
        $four_inputs(lower, across),
        $staged_left(corner, group, down),
        $staged_right(corner, group + $RIGHT, down),
    );
    for (var end = 16u; end < $DEPTH + 16u; end += 16u) {
        workgroupBarrier();
        staged_inputs[lane] = next[0];
        staged_weights[lane] = next[2];
        if $TALL {
            staged_inputs[256u + lane] = next[1];
            next[1] = $four_inputs(lower, end + across);
        }
        if $WIDE {
            staged_weights[256u + lane] = next[3];
            next[3] = $staged_right(corner, group + $RIGHT, end + down);
        }
        next[0] = $four_inputs(upper, end + across);
        next[2] = $staged_left(corner, group, end + down);
        workgroupBarrier();
        for (var i = 0u; i < 16u; i++) { // UNROLL
            let above = staged_inputs[16u * down + i];
            let below = staged_inputs[256u * u32($TALL) + 16u * down + i];
            let left = staged_weights[16u * i + across];
            let right = staged_weights[256u * u32($WIDE) + 16u * i + across];
            upper_left = plus_outer(upper_left, above, left);
            upper_right = plus_outer(upper_right, above, right);
            lower_left = plus_outer(lower_left, below, left);
            lower_right = plus_outer(lower_right, below, right);
        }
    }
    if corner.live {
        $emit_rows(upper, group, upper_left, upper_right);
        if $TALL {
            $emit_rows(lower, group, lower_left, lower_right);
        }
    }
}
