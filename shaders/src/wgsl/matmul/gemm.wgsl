// A product of many rows with shared weights.
//
// A workgroup of 16 by 16 threads takes a tile of up to four quarters: an upper and, if it is $TALL, a lower one, on
// a left and, if it is $WIDE, a right side. A quarter is 64 rows by 64 outputs, of which a thread keeps 4 by 4 sums,
// with a column for each row. In a gated product the sides are the same outputs of the two matrices.
//
// Both operands pass through workgroup memory, 16 inputs at a time, and the next 16 are fetched meanwhile. Every sum
// runs in the order of the inputs, so all sizes of tile give the same bits.

// The 17th input is padding, which puts neighbouring groups in different banks.
var<workgroup> staged_inputs: array<vec4f, 272u + 272u * u32($TALL)>;   // [group of rows][input]
var<workgroup> staged_weights: array<vec4f, 256u + 256u * u32($WIDE)>;  // [side][input][group of outputs]

fn $four_rows(row: u32) -> array<At, 4> {
    return array($at(row), $at(row + 1u), $at(row + 2u), $at(row + 3u));
}

fn $four_inputs(at: array<At, 4>, k: u32) -> vec4f {
    if $DEPTH % 16u != 0u && k >= $DEPTH {
        return vec4f();
    }
    return vec4f($input0(at[0], k), $input0(at[1], k), $input0(at[2], k), $input0(at[3], k));
}

fn $emit_row(at: At, group: u32, left: vec4f, right: vec4f) {
    {% filter unroll %}
    for (var i = 0u; i < 4u; i++) {
        let output = 4u * group + i;
        if output < $WIDTH {
            $emit(at, output, $joined(left[i], right[i]));
        }
        if $WIDE && !$GATED && output + 64u < $WIDTH {
            $emit(at, output + 64u, right[i]);
        }
    }
    {% endfilter %}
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

// What the thread at `place` stages of the 16 inputs from `first` on. The compiler drops what a tile does not use.
fn $fetch(corner: At, upper: array<At, 4>, lower: array<At, 4>, group: u32, place: vec2u, first: u32) -> mat4x4f {
    return mat4x4f(
        $four_inputs(upper, first + place.x),
        $four_inputs(lower, first + place.x),
        $staged_left(corner, group + place.x, first + place.y),
        $staged_right(corner, group + place.x + $RIGHT, first + place.y),
    );
}

fn $run(corner: At, lane: u32, block: u32) {
    const LAST = ($DEPTH - 1u) / 16u * 16u;
    let first_row = corner.row * $PARTS + corner.part;
    let first_group = block * (16u + $RIGHT);
    // Neighbours fetch neighbouring inputs and weights. In the sums, 32 of them form a patch of 4 by 8, whose
    // reads the hardware can merge.
    let fetched = vec2u(lane % 16u, lane / 16u);
    let across = lane / 2u % 8u + lane / 32u % 2u * 8u;
    let down = lane % 2u + lane / 16u % 2u * 2u + lane / 64u * 4u;
    let upper = $four_rows(first_row + 4u * fetched.y);
    let lower = $four_rows(first_row + 4u * fetched.y + 64u);
    var upper_left = mat4x4f();
    var upper_right = mat4x4f();
    var lower_left = mat4x4f();
    var lower_right = mat4x4f();

    var next = $fetch(corner, upper, lower, first_group, fetched, 0u);
    for (var first = 0u; first <= LAST; first += 16u) {
        workgroupBarrier();
        staged_inputs[lane + fetched.y] = next[0];
        staged_weights[lane] = next[2];
        if $TALL {
            staged_inputs[272u + lane + fetched.y] = next[1];
        }
        if $WIDE {
            staged_weights[256u + lane] = next[3];
        }
        workgroupBarrier();
        next = $fetch(corner, upper, lower, first_group, fetched, min(first + 16u, LAST));
        for (var start = 0u; start < 16u; start += 4u) {
            {% filter unroll %}
            for (var i = 0u; i < 4u; i++) {
                let above = staged_inputs[17u * down + start + i];
                let below = staged_inputs[272u * u32($TALL) + 17u * down + start + i];
                let left = staged_weights[16u * (start + i) + across];
                let right = staged_weights[256u * u32($WIDE) + 16u * (start + i) + across];
                upper_left = plus_outer(upper_left, above, left);
                upper_right = plus_outer(upper_right, above, right);
                lower_left = plus_outer(lower_left, below, left);
                lower_right = plus_outer(lower_right, below, right);
            }
            {% endfilter %}
        }
    }
    if corner.live {
        $emit_rows($four_rows(first_row + 4u * down), first_group + across, upper_left, upper_right);
        if $TALL {
            $emit_rows($four_rows(first_row + 4u * down + 64u), first_group + across, lower_left, lower_right);
        }
    }
}
