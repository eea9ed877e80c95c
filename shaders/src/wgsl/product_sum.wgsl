// Four outputs of four rows, for the matrix at `#`. Both operands pass through workgroup memory,
// 16 inputs at a time.

// The weights from input `k` to a group of outputs, whichever way round the matrix is.
fn $staged#(at: At, group: u32, k: u32) -> vec4f {
    if $TRANSPOSED {
        return $parameter#(at, group, k);
    }
    let j = min(vec4u(0u, 1u, 2u, 3u) + 4u * group, vec4u($WIDTH - 1u));
    return vec4f($weight#(at, k, j.x), $weight#(at, k, j.y), $weight#(at, k, j.z), $weight#(at, k, j.w));
}

fn $sum#(at: array<At, 4>, group: u32, lane: u32) -> mat4x4f {
    let across = lane % 16u;
    let down = lane / 16u;
    var sums = mat4x4f($base#(at[0], group), $base#(at[1], group), $base#(at[2], group), $base#(at[3], group));
    for (var first = 0u; first < $DEPTH; first += 16u) {
        var x = vec4f();
        var weights = vec4f();
        let k = first + across;
        if k < $DEPTH {
            x = vec4f($input0(at[0], k), $input0(at[1], k), $input0(at[2], k), $input0(at[3], k));
        }
        if first + down < $DEPTH {
            weights = $staged#(at[0], group, first + down);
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
    return sums;
}
