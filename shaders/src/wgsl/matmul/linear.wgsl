// x·Wᵀ for one row: own weights, experts, or shared weights with few rows.
//
// A block is $SPAN groups of four outputs, and neighbouring lanes take neighbouring groups, so a team
// reads whole cache lines of the transposed weights. Lanes beyond $SPAN share out the inputs. `$sums`
// calls `linear_sum.wgsl` for the step's one or two matrices, or is that of `linear_blocks.wgsl`.

fn $group(lane: u32, block: u32) -> u32 {
    return min(block * $SPAN + lane % $SPAN, ($WIDTH - 1u) / 4u);
}

fn $run(at: At, lane: u32, block: u32) {
    let first = 4u * (block * $SPAN + lane % $SPAN);
    let sums = $sums(at, $group(lane, block), lane);
    if $LANES > 32u && $LANES >= 4u * $SPAN {
        let i = lane / $SPAN;
        if i < 4u && first + i < $WIDTH {
            $emit(at, first + i, $joined(element_of(sums[0], i), element_of(sums[1], i)));
        }
    } else if lane < $SPAN {
        {% filter unroll %}
        for (var i = 0u; i < 4u; i++) {
            if first + i < $WIDTH {
                $emit(at, first + i, $joined(sums[0][i], sums[1][i]));
            }
        }
        {% endfilter %}
    }
}
