// Softmax. A team takes a row, and each lane every $LANES-th element.

fn $run(at: At, lane: u32, block: u32) {
    var largest = LOWEST;
    for (var i = lane; i < $WIDTH; i += $LANES) {
        largest = max(largest, $input0(at, i));
    }
    largest = team_max(largest, lane, $LANES);
    var total = 0.0;
    for (var i = lane; i < $WIDTH; i += $LANES) {
        total += exp($input0(at, i) - largest);
    }
    total = team_sum(vec4f(total), lane, $LANES, 1u).x;
    for (var i = lane; i < $WIDTH; i += $LANES) {
        $emit(at, i, exp($input0(at, i) - largest) / total);
    }
}
