// x·Wᵀ for one row: own weights, experts, or shared weights with few rows.
//
// A block is $SPAN groups of four outputs, and neighbouring lanes take neighbouring groups, so a team
// reads whole cache lines of the transposed weights. Lanes beyond $SPAN share out the inputs. `$outputs`
// makes four outputs from one or two of the sums in `linear_sum.wgsl`.

fn $run(at: At, lane: u32, block: u32) {
    let first = 4u * (block * $SPAN + lane % $SPAN);
    let outputs = $outputs(at, min(first, $WIDTH - 1u) / 4u, lane);
    if lane < $SPAN {
        for (var i = 0u; i < 4u; i++) {
            if first + i < $WIDTH {
                $emit(at, first + i, outputs[i]);
            }
        }
    }
}
