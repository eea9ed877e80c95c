// Attention over the cache, with a running softmax so that no score matrix is built.
//
// A workgroup takes one query head of one row. Each crew of $CREW lanes takes every CREWS-th position, and shares out
// the head's elements in fours. The crews' sums meet at the end.

// In a bundle the query and the key are RoPEs. One thread works out each element, since many copies of that code run
// slowly.
var<workgroup> own_head: array<array<f32, select(1u, $SIZE, IS_BUNDLE)>, 3>;  // the query, the key and the value

fn $query(at: At, head: u32, i: u32) -> f32 {
    if IS_BUNDLE {
        return own_head[0][i];
    }
    return $input0(at, head * $SIZE + i);
}

fn $places(lane: u32, iteration: u32) -> vec4u {
    return (4u * iteration + vec4u(0u, 1u, 2u, 3u)) * $CREW + lane % $CREW;
}

fn $in_head(values: vec4f, lane: u32, iteration: u32) -> vec4f {
    return select(vec4f(), values, ($places(lane, iteration) < vec4u($SIZE)) | vec4($SIZE % (4u * $CREW) == 0u));
}

fn $run(at: At, lane: u32, head: u32) {
    const CREWS = $LANES / $CREW;
    let end = at.position + select($remaining(at), 1u, $CAUSAL);
    if IS_BUNDLE {
        for (var i = lane; i < $SIZE; i += $LANES) {
            let k = head / $GROUP * $SIZE + i;
            let three = vec3f($input0(at, head * $SIZE + i), $input1(at, k), $input2(at, k));
            own_head[0][i] = three.x;
            own_head[1][i] = three.y;
            own_head[2][i] = three.z;
        }
        workgroupBarrier();
    }
    var query: array<vec4f, {{ repeats }}u>;
    var sums: array<vec4f, {{ repeats }}u>;
    {% filter unroll %}
    for (var iteration = 0u; iteration < {{ repeats }}u; iteration++) {
        let i = min($places(lane, iteration), vec4u($SIZE - 1u));
        let values = vec4f($query(at, head, i.x), $query(at, head, i.y), $query(at, head, i.z), $query(at, head, i.w));
        query[iteration] = $in_head(values * $SCALE, lane, iteration);
    }
    {% endfilter %}

    var largest = LOWEST;
    var total = 0.0;
    for (var start = max(end, $WINDOW) - $WINDOW; start < end; start += CREWS) {
        let wanted = start + lane / $CREW;
        let position = min(wanted, end - 1u);
        var values: array<vec4f, {{ repeats }}u>;
        var score = 0.0;
        {% filter unroll %}
        for (var iteration = 0u; iteration < {{ repeats }}u; iteration++) {
            let pairs = $four_pairs(at, position, head / $GROUP, min($places(lane, iteration), vec4u($SIZE - 1u)));
            score += dot(query[iteration], $in_head(pairs[0], lane, iteration));
            values[iteration] = pairs[1];
        }
        {% endfilter %}
        score = $capped(team_sum(vec4f(score), lane % $CREW, $CREW, 1u).x);
        if wanted < end {
            let peak = max(largest, score);
            let share = exp(score - peak);
            let fade = exp(largest - peak);
            total = total * fade + share;
            largest = peak;
            {% filter unroll %}
            for (var iteration = 0u; iteration < {{ repeats }}u; iteration++) {
                sums[iteration] = sums[iteration] * fade + share * values[iteration];
            }
            {% endfilter %}
        }
    }

    let fade = exp(largest - team_max(largest, lane, $LANES));
    total = team_sum(vec4f(total * fade), lane, $LANES, $CREW).x;
    // If every score is -∞, the result is zeros.
    total = select(total, 1.0, total == 0.0);
    {% filter unroll %}
    for (var iteration = 0u; iteration < {{ repeats }}u; iteration++) {
        let sum = team_sum(sums[iteration] * fade, lane, $LANES, $CREW) / total;
        for (var i = lane / $CREW; i < 4u; i += CREWS) {
            let place = (4u * iteration + i) * $CREW + lane % $CREW;
            if place < $SIZE {
                $emit(at, head * $SIZE + place, element_of(sum, i));
            }
            if CREWS >= 4u {
                break;
            }
        }
    }
    {% endfilter %}
}

// Four elements of a position's key, and of its value.
fn $four_pairs(at: At, position: u32, head: u32, within: vec4u) -> mat2x4f {
    let i = head * $SIZE + within;
    if $is_cached(at, position) {
        let k = $entry(at, position) + i;
        let v = k + $KEY_WIDTH;
        return mat2x4f(memory[k.x], memory[k.y], memory[k.z], memory[k.w], memory[v.x], memory[v.y], memory[v.z], memory[v.w]);
    }
    if IS_BUNDLE {
        return mat2x4f($own_four(1u, within), $own_four(2u, within));
    }
    let then = later(at, position - at.position);
    return mat2x4f(
        vec4f($input1(then, i.x), $input1(then, i.y), $input1(then, i.z), $input1(then, i.w)),
        vec4f($input2(then, i.x), $input2(then, i.y), $input2(then, i.z), $input2(then, i.w)),
    );
}

fn $own_four(which: u32, i: vec4u) -> vec4f {
    return vec4f(own_head[which][i.x], own_head[which][i.y], own_head[which][i.z], own_head[which][i.w]);
}
