// x·Wᵀ for one row: own weights, experts, or shared weights with few rows.
//
// A block is $SPAN groups of four outputs, and neighbouring lanes take neighbouring groups, so a team
// reads whole cache lines of the transposed weights. Lanes beyond $SPAN share out the inputs. `$sums`
// calls `linear_sum.wgsl` for the step's one or two matrices.

fn $run(at: At, lane: u32, block: u32) {
    let first = 4u * (block * $SPAN + lane % $SPAN);
    let sums = $sums(at, min(first, $WIDTH - 1u) / 4u, lane);
    if $LANES > 32u && $LANES >= 4u * $SPAN {
        let i = lane / $SPAN;
        if i < 4u && first + i < $WIDTH {
            $emit(at, first + i, $joined(sums[0][i], sums[1][i]));
        }
    } else if lane < $SPAN {
        for (var i = 0u; i < 4u; i++) {
            if first + i < $WIDTH {
                $emit(at, first + i, $joined(sums[0][i], sums[1][i]));
            }
        }
    }
}
