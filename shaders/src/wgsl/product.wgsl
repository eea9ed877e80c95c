// A product of many rows with shared weights.
//
// A workgroup of 16 by 16 threads takes 64 rows by 64 outputs, and a thread keeps 4 by 4 sums. `$outputs`
// makes them from one or two of the sums in `product_sum.wgsl`, with a column for each row.

var<workgroup> staged_inputs: array<vec4f, 256>;   // [group of rows][input]
var<workgroup> staged_weights: array<vec4f, 256>;  // [input][group of outputs]

fn $emit_four(at: At, first: u32, sums: vec4f) {
    for (var i = 0u; i < 4u; i++) {
        if first + i < $WIDTH {
            $emit(at, first + i, sums[i]);
        }
    }
}

fn $run(corner: At, lane: u32, block: u32) {
    let row = corner.row * $PARTS + corner.part + lane / 16u * 4u;
    let at = array($at(row), $at(row + 1u), $at(row + 2u), $at(row + 3u));
    let first = 64u * block + lane % 16u * 4u;
    let outputs = $outputs(at, min(first, $WIDTH - 1u) / 4u, lane);
    if corner.live {
        $emit_four(at[0], first, outputs[0]);
        $emit_four(at[1], first, outputs[1]);
        $emit_four(at[2], first, outputs[2]);
        $emit_four(at[3], first, outputs[3]);
    }
}
