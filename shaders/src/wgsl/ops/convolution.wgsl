// Causal convolution. A thread takes one channel of one agent through its whole sequence, with the
// last $TAPS inputs in registers.

fn $run(first: At, lane: u32, block: u32) {
    let channel = block * $LANES + lane;
    if channel >= $WIDTH || !first.live {
        return;
    }
    let state = $state(first) + channel;
    let bias = $weight1(first, channel, 0u);
    var weights: array<f32, $TAPS>;
    var window: array<f32, $TAPS>;
    for (var tap = 0u; tap < $TAPS; tap++) {
        weights[tap] = $weight0(first, channel, tap);
    }
    for (var tap = 1u; tap < $TAPS; tap++) {
        window[tap] = recall(first, state + (tap - 1u) * $WIDTH);
    }
    for (var step = 0u; step < sequence_length(); step++) {
        let at = later(first, step);
        var sum = bias;
        for (var tap = 1u; tap < $TAPS; tap++) {
            window[tap - 1u] = window[tap];
            sum += window[tap] * weights[tap - 1u];
        }
        window[$TAPS - 1u] = $input0(at, channel);
        $emit(at, channel, sum + window[$TAPS - 1u] * weights[$TAPS - 1u]);
    }
    for (var tap = 1u; tap < $TAPS; tap++) {
        memory[state + (tap - 1u) * $WIDTH] = window[tap];
    }
}
