// As `linear_sum.wgsl`, in a bundle, for one quantised matrix or for two in the same format, which take half of the
// lanes each. A thread fetches each turn's weights during the turn before, and the first in `$start_early`.

const $SHARERS = select($LANES, $LANES / 2u, $GATED);
const $STRIDE = $SHARERS / $SPAN;
const $TURNS = $DEPTH / 16u;

fn $load(at: At, group: u32, lane: u32, turn: u32) -> Sixteen {
    let last = min(turn, $TURNS - 1u);
    // The matrices of a bundle share a bank.
    let apart = lane / $SHARERS * ($last_start(at) - $start0(at));
    return $sixteen0($block0(at, group, 16u * last) + vec2u(apart, 0u), last);
}

fn $start_early(at: At, lane: u32, block: u32) {
    in_hand = $load(at, $group(lane, block), lane, lane % $SHARERS / $SPAN);
}

fn $sums(at: At, group: u32, lane: u32) -> mat2x4f {
    var sum = select(vec4f(), $base0(at, group), lane < $SPAN);
    for (var first = 0u; first < $TURNS; first += $STRIDE) {
        let turn = first + lane % $SHARERS / $SPAN;
        sum += select(vec4f(), $product0(at, in_hand, min(turn, $TURNS - 1u)), turn < $TURNS);
        if $TURNS <= $STRIDE {
            break;
        }
        in_hand = $load(at, group, lane, turn + $STRIDE);
    }
    var sums = mat2x4f(team_sum(select(vec4f(), sum, lane < $SHARERS), lane, $LANES, $SPAN), vec4f());
    if $GATED {
        sums[1] = team_sum(select(sum, vec4f(), lane < $SHARERS), lane, $LANES, $SPAN);
    }
    return sums;
}
