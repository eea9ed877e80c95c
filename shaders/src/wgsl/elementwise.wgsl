// An operation that is one expression, `$element`. A thread takes one element or, in a wide row, a few.

fn $run(at: At, lane: u32, block: u32) {
    let first = block * REPEATSu * $LANES + lane;
    var values: array<f32, REPEATSu>;
    for (var turn = 0u; turn < REPEATSu; turn++) { // UNROLL
        if $WIDTH % (REPEATSu * $LANES) == 0u || first + turn * $LANES < $WIDTH {
            values[turn] = $element(at, first + turn * $LANES);
        }
    }
    for (var turn = 0u; turn < REPEATSu; turn++) { // UNROLL
        if first + turn * $LANES < $WIDTH {
            $emit(at, first + turn * $LANES, values[turn]);
        }
    }
}
