// x·Wᵀ + bias for one row: own weights, or shared weights with few rows.
//
// A block is $SPAN groups of four outputs, and neighbouring lanes take neighbouring groups, so a team
// reads whole cache lines of the transposed weights. Lanes beyond $SPAN share out the inputs.

fn $run(at: At, lane: u32, block: u32) {
    let first = 4u * (block * $SPAN + lane % $SPAN);
    let group = min(first, $WIDTH - 1u) / 4u;
    const PARTS = $LANES / $SPAN;
    let part = lane / $SPAN;

    var sum = vec4f();
    if part == 0u {
        sum = $parameter1(at, group, 0u);
    }
    for (var turn = 0u; turn < $DEPTH / PARTS; turn++) {
        let k = turn * PARTS + part;
        sum += $input0(at, k) * $parameter0(at, group, k);
    }
    if part < $DEPTH % PARTS {
        let k = $DEPTH / PARTS * PARTS + part;
        sum += $input0(at, k) * $parameter0(at, group, k);
    }
    sum = team_sum(sum, lane, $LANES, $SPAN);

    if part == 0u {
        for (var i = 0u; i < 4u; i++) {
            if first + i < $WIDTH {
                $emit(at, first + i, sum[i]);
            }
        }
    }
}
