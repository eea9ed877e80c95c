// As `linear_sum.wgsl`, for weights that a thread has loaded once. Each of its `inputs` has a variable, because only those
// with names of their own are sure to be registers.

var<private> $held_base: vec4f;
{% for k in inputs %}
var<private> $held{{ k }}: vec4f;
{% endfor %}

fn $column(at: At, group: u32, k: u32) -> vec4f {
    return select(vec4f(), $parameter0(at, group, min(k, $DEPTH - 1u)), k < $DEPTH);
}

fn $hold(at: At, lane: u32) {
    let group = min(4u * (lane % $SPAN), $WIDTH - 1u) / 4u;
    let part = lane / $SPAN;
    $held_base = select(vec4f(), $base0(at, group), part == 0u);
    {% for k in inputs %}
    $held{{ k }} = $column(at, group, {{ k }}u + part);
    {% endfor %}
}

fn $sum0(at: At, group: u32, lane: u32) -> vec4f {
    let part = select(lane / $SPAN, 0u, $SPAN == $LANES);
    var sum = $held_base;
    {% for k in inputs %}
    sum += $input0(at, min({{ k }}u + part, $DEPTH - 1u)) * $held{{ k }};
    {% endfor %}
    return team_sum(sum, lane, $LANES, $SPAN);
}
