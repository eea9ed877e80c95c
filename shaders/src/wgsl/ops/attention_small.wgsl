// Causal attention over a short window, inside a fused shader. A thread takes one head, so agents of
// different ages need no common barrier.

fn $run(at: At, lane: u32, block: u32) {
    let head = block * $LANES + lane;
    if head * $SIZE >= $WIDTH {
        return;
    }
    let first = head / $GROUP * $SIZE;
    var largest = LOWEST;
    var total = 0.0;
    var sums: array<f32, $SIZE>;
    for (var position = max(at.position + 1u, $WINDOW) - $WINDOW; position <= at.position; position++) {
        var score = 0.0;
        for (var i = 0u; i < $SIZE; i++) {
            score += $input0(at, head * $SIZE + i) * $key(at, position, first + i);
        }
        score = $capped(score * $SCALE);
        let peak = max(largest, score);
        let share = exp(score - peak);
        let fade = exp(largest - peak);
        for (var i = 0u; i < $SIZE; i++) {
            sums[i] = sums[i] * fade + share * $value(at, position, first + i);
        }
        total = total * fade + share;
        largest = peak;
    }
    // If every score is -∞, the result is zeros.
    total = select(total, 1.0, total == 0.0);
    for (var i = 0u; i < $SIZE; i++) {
        $emit(at, head * $SIZE + i, sums[i] / total);
    }
}

fn $key(at: At, position: u32, i: u32) -> f32 {
    if $is_cached(at, position) {
        return memory[$entry(at, position) + i];
    }
    return $input1(later(at, position - at.position), i);
}

fn $value(at: At, position: u32, i: u32) -> f32 {
    if $is_cached(at, position) {
        return memory[$entry(at, position) + $KEY_WIDTH + i];
    }
    return $input2(later(at, position - at.position), i);
}
