// One side of a tile in `gemm.wgsl`, which reads the matrix at `matrix`.

// The weights from input `k` to a group of outputs, whichever way round the matrix is.
fn $staged_{{ side }}(at: At, wanted: u32, k: u32) -> vec4f {
    let group = min(wanted, ($WIDTH - 1u) / 4u);
    if $DEPTH % 16u != 0u && k >= $DEPTH {
        return vec4f();
    }
    if $TRANSPOSED {
        return $parameter{{ matrix }}(at, group, k);
    }
    let j = min(vec4u(0u, 1u, 2u, 3u) + 4u * group, vec4u($WIDTH - 1u));
    return vec4f($weight{{ matrix }}(at, k, j.x), $weight{{ matrix }}(at, k, j.y), $weight{{ matrix }}(at, k, j.z), $weight{{ matrix }}(at, k, j.w));
}

fn $bases_{{ side }}(at: array<At, 4>, wanted: u32) -> mat4x4f {
    return $bases{{ matrix }}(at, min(wanted, ($WIDTH - 1u) / 4u));
}
