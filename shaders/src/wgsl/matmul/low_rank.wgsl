// What an agent's perturbation of the matrix at `matrix` adds to four outputs, from `first` on.

fn $factors{{ matrix }}(at: At, term: u32, first: u32) -> vec4f {
    return four_noises(stream(at, $tensor{{ matrix }}(at)), term * $FACTORS{{ matrix }} + $OUTPUT_SIDE{{ matrix }} + first);
}

fn $low_rank{{ matrix }}(at: At, first: u32) -> vec4f {
    var sum = vec4f();
    for (var term = 0u; term < rank(at); term++) {
        sum = fma(vec4f($projected(at, {{ matrix }}u * MAX_RANK + term)), $factors{{ matrix }}(at, term, first), sum);
    }
    return sum;
}

// The same for four successive rows, which mostly are one agent's and then have the same factors.
fn $low_ranks{{ matrix }}(at: array<At, 4>, first: u32) -> mat4x4f {
    if at[0].slot != at[3].slot {
        return mat4x4f($low_rank{{ matrix }}(at[0], first), $low_rank{{ matrix }}(at[1], first), $low_rank{{ matrix }}(at[2], first), $low_rank{{ matrix }}(at[3], first));
    }
    var sums = mat4x4f();
    for (var term = 0u; term < rank(at[0]); term++) {
        let i = {{ matrix }}u * MAX_RANK + term;
        let projected = vec4f($projected(at[0], i), $projected(at[1], i), $projected(at[2], i), $projected(at[3], i));
        sums = plus_outer(sums, projected, $factors{{ matrix }}(at[0], term, first));
    }
    return sums;
}
