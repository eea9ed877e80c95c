// As `linear_sum.wgsl`, in a bundle, for one quantised matrix or for two in the same format, which take half of the
// lanes each. A thread fetches each iteration's weights during the iteration before, and the first in `$start_early`.
// The input is that of `digits.wgsl`.

const $SHARERS = select($LANES, $LANES / 2u, $GATED);
const $STRIDE = $SHARERS / $SPAN;
// The sixteens in an iteration. The two halves of a short block have their scale in common, and often their words too.
const $EACH = select(1u, 2u, $LENGTH0 == 32u && $DEPTH > 16u * $STRIDE);
const $ITERATIONS = $DEPTH / 16u / $EACH;

fn $fetch(at: At, group: u32, lane: u32, iteration: u32) {
    let first = $EACH * min(iteration, $ITERATIONS - 1u);
    // The matrices of a bundle share a bank.
    let block = $block0(at, group, 16u * first) + vec2u(lane / $SHARERS * ($last_start(at) - $start0(at)), 0u);
    in_hand[0] = $sixteen0(block, first);
    if $EACH == 2u {
        in_hand[1] = $sixteen0(block, first + 1u);
    }
}

fn $start_early(at: At, lane: u32, block: u32) {
    $fetch(at, $group(lane, block), lane, lane % $SHARERS / $SPAN);
}

fn $digit_product(weights: Sixteen, iteration: u32) -> vec4f {
    var bytes = weights.codes;
    {% filter unroll %}
    for (var i = 0u; i < 4u; i++) {
        if $HAS_TABLE0 {
            bytes[i] = $looked_up(bytes[i], 0u) | $looked_up(bytes[i], 8u) | $looked_up(bytes[i], 16u) | $looked_up(bytes[i], 24u);
        }
    }
    {% endfilter %}
    // Signed codes are their own levels here.
    const ZERO = select(f32($ZERO0), 0.0, $FLIP0 != 0u);
    let total = sixteens[iteration].y;
    return weights.line[0] * (times_digits(bytes, iteration) - ZERO * total) + weights.line[1] * total;
}

fn $looked_up(codes: vec4u, low: u32) -> vec4u {
    return (vec4u(vec4i($level0(codes >> vec4u(low)))) & vec4u(255u)) << vec4u(low);
}

fn $sums(at: At, group: u32, lane: u32) -> mat2x4f {
    var sum = select(vec4f(), $base0(at, group), lane < $SPAN);
    for (var first = 0u; first < $ITERATIONS; first += $STRIDE) {
        let iteration = first + lane % $SHARERS / $SPAN;
        let sixteen = $EACH * min(iteration, $ITERATIONS - 1u);
        var more = $digit_product(in_hand[0], sixteen);
        if $EACH == 2u {
            more += $digit_product(in_hand[1], sixteen + 1u);
        }
        sum += select(vec4f(), more, iteration < $ITERATIONS);
        if $ITERATIONS <= $STRIDE {
            break;
        }
        $fetch(at, group, lane, iteration + $STRIDE);
    }
    var sums = mat2x4f(team_sum(select(vec4f(), sum, lane < $SHARERS), lane, $LANES, $SPAN), vec4f());
    if $GATED {
        sums[1] = team_sum(select(sum, vec4f(), lane < $SHARERS), lane, $LANES, $SPAN);
    }
    return sums;
}
