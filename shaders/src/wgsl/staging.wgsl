// Copies a row to workgroup memory, for products whose threads would each load sixteen numbers of it one by one.

fn $run(at: At, lane: u32, block: u32) {
    var values: array<f32, REPEATSu>;
    for (var turn = 0u; turn < REPEATSu; turn++) { // UNROLL
        values[turn] = $input0(at, min(turn * $LANES + lane, $DEPTH - 1u));
    }
    for (var turn = 0u; turn < REPEATSu; turn++) { // UNROLL
        if turn < $DEPTH / $LANES || lane < $DEPTH % $LANES {
            staged[turn * $LANES + lane] = values[turn];
        }
    }
}
