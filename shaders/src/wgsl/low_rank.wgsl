// What an agent's perturbation of the matrix at `#` adds to four outputs, from `first` on.

fn $low_rank#(at: At, first: u32) -> vec4f {
    let own = stream(at, $tensor#(at));
    var sum = vec4f();
    for (var term = 0u; term < rank(at); term++) {
        sum += $projected(at, #u * MOST_RANK + term) * four_noises(own, term * $FACTORS# + $OUTPUT_SIDE# + first);
    }
    return sum;
}
