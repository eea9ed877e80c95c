// An operation that is one expression, `$element`. A thread takes one element or, in a wide row, a few.

fn $run(at: At, lane: u32, block: u32) {
    let first = block * {{ repeats }}u * $LANES + lane;
    var values: array<f32, {{ repeats }}u>;
    {% filter unroll %}
    for (var iteration = 0u; iteration < {{ repeats }}u; iteration++) {
        if $WIDTH % ({{ repeats }}u * $LANES) == 0u || first + iteration * $LANES < $WIDTH {
            values[iteration] = $element(at, first + iteration * $LANES);
        }
    }
    {% endfilter %}
    {% filter unroll %}
    for (var iteration = 0u; iteration < {{ repeats }}u; iteration++) {
        if first + iteration * $LANES < $WIDTH {
            $emit(at, first + iteration * $LANES, values[iteration]);
        }
    }
    {% endfilter %}
}
