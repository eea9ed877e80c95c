// One agent's own wiring, which `$packed` gives four words at a time, as `storage/wirings.rs` lays them out in room for $NODES nodes.
//
// A team takes a recurrent one through its whole sequence, and each lane every $LANES-th node. One thread takes a
// feed-forward one, in an order in which each node comes after its sources.

{% include "ops/nodes" %}

{% if is_recurrent %}
fn $source(at: At, place: u32) -> f32 {
    if place < $DEPTH {
        return $input0(at, place);
    }
    return recall(at, $state(at) + place - $DEPTH);
}

fn $run(first: At, lane: u32, block: u32) {
    let count = select(0u, $packed(first, 0u).x, first.live);
    for (var step = 0u; step < sequence_length(); step++) {
        let at = later(first, step);
        var values: array<f32, {{ repeats }}u>;
        {% filter unroll(repeats if repeats <= 4 else 0) %}
        for (var turn = 0u; turn * $LANES + lane < count; turn++) {
            values[turn] = $value(at, $packed(at, 1u + turn * $LANES + lane));
        }
        {% endfilter %}
        storageBarrier();
        // The first step also clears the room for nodes that the agent lacks, since it may be given another genome.
        let written = select(count, $STATE, at.live && at.position == 0u);
        {% filter unroll(repeats if repeats <= 4 else 0) %}
        for (var turn = 0u; turn * $LANES + lane < written; turn++) {
            memory[$state(at) + turn * $LANES + lane] = values[turn];
            if turn * $LANES + lane < $WIDTH {
                $emit(at, turn * $LANES + lane, values[turn]);
            }
        }
        {% endfilter %}
        if sequence_length() > 1u {
            storageBarrier();
        }
    }
}
{% else %}
var<private> $values: array<f32, $NODES>;

fn $source(at: At, place: u32) -> f32 {
    if place < $DEPTH {
        return $input0(at, place);
    }
    return $values[place - $DEPTH];
}

fn $run(at: At, lane: u32, block: u32) {
    let count = select(0u, $packed(at, 0u).x, at.live && lane == 0u);
    for (var turn = 0u; turn < count; turn++) {
        let place = $packed(at, 1u + turn).z >> 16u;
        $values[place] = $value(at, $packed(at, 1u + place));
        if place < $WIDTH {
            $emit(at, place, $values[place]);
        }
    }
}
{% endif %}

// What a link brings, and 1 if it is enabled. A disabled link brings 0.
fn $term(at: At, number: u32) -> vec2f {
    let pair = $packed(at, 1u + $NODES + number / 2u);
    let link = select(pair.xy, pair.zw, number % 2u == 1u);
    return select(vec2f(), vec2f(bitcast<f32>(link.x) * $source(at, link.y & 0x7fffu), 1.0), (link.y & 0x8000u) != 0u);
}

fn $value(at: At, node: vec4u) -> f32 {
    let z = bitcast<f32>(node.x) + bitcast<f32>(node.y) * $aggregate(at, node.w & 0xffffu, node.w >> 16u, (node.z >> 8u) & 0xffu);
    var value = z;
    switch node.z & 0xffu {
    {% for number, name in activations %}
        case {{ number }}u: { value = $node_{{ name }}(z); }
    {% endfor %}
        default: {}
    }
    return select(value, z, is_nan(z));
}

// `kind` is numbered as `Aggregation` in neurula-tensor.
fn $aggregate(at: At, first: u32, end: u32, kind: u32) -> f32 {
    var sum = 0.0;
{% if only_sums %}
    for (var number = first; number < end; number++) {
        sum += $term(at, number).x;
    }
    return sum;
{% else %}
    var count = 0u;
    var product = 1.0;
    // The largest, the least and the furthest from 0.
    var extremes = vec3f();
    var has_nan = false;
    for (var number = first; number < end; number++) {
        let term = $term(at, number);
        if term.y != 0.0 {
            let is_beyond = vec3(term.x > extremes.x, extremes.y > term.x, abs(term.x) > abs(extremes.z));
            extremes = select(select(extremes, term.xxx, is_beyond), term.xxx, count == 0u);
            sum += term.x;
            product *= term.x;
            has_nan = has_nan || is_nan(term.x);
            count++;
        }
    }
    var value = sum;
    switch kind {
        case 1u: { value = product; }
        case 2u: { value = extremes.x; }
        case 3u: { value = extremes.y; }
        case 4u: { value = extremes.z; }
        case 5u: { value = sum / f32(max(count, 1u)); }
    {% if has_median %}
        case 6u: { value = select(0.0, $median(at, first, end, count), count > 0u); }
    {% endif %}
        default: {}
    }
    return nan_unless(!has_nan, value);
{% endif %}
}

{% if has_median %}
// There is no room to sort in, so the middle two are found two bits at a time, as whole numbers that have the terms' order.
fn $median(at: At, first: u32, end: u32, count: u32) -> f32 {
    const STEPS = vec3u(1u, 2u, 3u);
    var middle = vec2u();
    for (var shift = 30u; shift < 32u; shift -= 2u) {
        var below = array<vec3u, 2>();
        for (var number = first; number < end; number++) {
            let term = $term(at, number);
            let bits = bitcast<u32>(term.x);
            let key = vec3u(select(0xffffffffu, select(bits | 0x80000000u, ~bits, bits >= 0x80000000u), term.y != 0.0));
            below[0] += vec3u(key < middle.x + (STEPS << vec3u(shift)));
            below[1] += vec3u(key < middle.y + (STEPS << vec3u(shift)));
        }
        middle.x += dot(vec3u(below[0] <= vec3u((count - 1u) / 2u)), vec3u(1u)) << shift;
        middle.y += dot(vec3u(below[1] <= vec3u(count / 2u)), vec3u(1u)) << shift;
    }
    let both = bitcast<vec2f>(select(~middle, middle & vec2u(0x7fffffffu), middle >= vec2u(0x80000000u)));
    return 0.5 * both.x + 0.5 * both.y;
}
{% endif %}
