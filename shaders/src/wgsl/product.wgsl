// x·Wᵀ + bias for many rows with shared weights.
//
// A workgroup of 16 by 16 threads takes 64 rows by 64 outputs, and a thread keeps 4 by 4 sums. Both
// operands pass through workgroup memory, 16 inputs at a time.

var<workgroup> staged_inputs: array<vec4f, 256>;   // [group of rows][input]
var<workgroup> staged_weights: array<vec4f, 256>;  // [input][group of outputs]

fn $at(row: u32) -> At {
    return locate(row / run.steps, row % run.steps);
}

fn $emit_four(at: At, first: u32, sums: vec4f) {
    for (var i = 0u; i < 4u; i++) {
        if first + i < $WIDTH {
            $emit(at, first + i, sums[i]);
        }
    }
}

fn $run(corner: At, lane: u32, block: u32) {
    let across = lane % 16u;
    let down = lane / 16u;
    let row = corner.row + 4u * down;
    let at = array($at(row), $at(row + 1u), $at(row + 2u), $at(row + 3u));
    let first = 64u * block + 4u * across;
    let group = min(first, $WIDTH - 1u) / 4u;

    let bias = $parameter1(corner, group, 0u);
    var sums = array(bias, bias, bias, bias);
    for (var start = 0u; start < $DEPTH; start += 16u) {
        var x = vec4f();
        var weights = vec4f();
        let k = start + across;
        if k < $DEPTH {
            x = vec4f($input0(at[0], k), $input0(at[1], k), $input0(at[2], k), $input0(at[3], k));
        }
        if start + down < $DEPTH {
            weights = $parameter0(corner, group, start + down);
        }
        workgroupBarrier();
        staged_inputs[lane] = x;
        staged_weights[lane] = weights;
        workgroupBarrier();
        for (var i = 0u; i < 16u; i++) {
            let a = staged_inputs[16u * down + i];
            let w = staged_weights[16u * i + across];
            sums[0] += a.x * w;
            sums[1] += a.y * w;
            sums[2] += a.z * w;
            sums[3] += a.w * w;
        }
    }
    if corner.live {
        $emit_four(at[0], first, sums[0]);
        $emit_four(at[1], first, sums[1]);
        $emit_four(at[2], first, sums[2]);
        $emit_four(at[3], first, sums[3]);
    }
}
