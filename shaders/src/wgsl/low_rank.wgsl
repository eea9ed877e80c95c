// What an agent's perturbation of the matrix at `#` adds to four outputs, from `first` on.

fn $factors#(at: At, term: u32, first: u32) -> vec4f {
    return four_noises(stream(at, $tensor#(at)), term * $FACTORS# + $OUTPUT_SIDE# + first);
}

fn $low_rank#(at: At, first: u32) -> vec4f {
    var sum = vec4f();
    for (var term = 0u; term < rank(at); term++) {
        sum = fma(vec4f($projected(at, #u * MOST_RANK + term)), $factors#(at, term, first), sum);
    }
    return sum;
}

// The same for four successive rows, which mostly are one agent's and then have the same factors.
fn $low_ranks#(at: array<At, 4>, first: u32) -> mat4x4f {
    if at[0].slot != at[3].slot {
        return mat4x4f($low_rank#(at[0], first), $low_rank#(at[1], first), $low_rank#(at[2], first), $low_rank#(at[3], first));
    }
    var sums = mat4x4f();
    for (var term = 0u; term < rank(at[0]); term++) {
        let i = #u * MOST_RANK + term;
        let projected = vec4f($projected(at[0], i), $projected(at[1], i), $projected(at[2], i), $projected(at[3], i));
        sums = plus_outer(sums, projected, $factors#(at[0], term, first));
    }
    return sums;
}
