// Mamba's selective scan. A thread takes one channel of one agent through its whole sequence, with the
// channel's $SIZE state elements in registers.

fn $run(first: At, lane: u32, block: u32) {
    let channel = block * $LANES + lane;
    if channel >= $WIDTH || !first.live {
        return;
    }
    let state = $state(first) + channel;
    let skip = $weight1(first, channel, 0u);
    var rates: array<f32, $SIZE>;
    var held: array<f32, $SIZE>;
    for (var n = 0u; n < $SIZE; n++) {
        rates[n] = -exp($weight0(first, channel, n));
        held[n] = recall(first, state + n * $WIDTH);
    }
    for (var step = 0u; step < sequence_length(); step++) {
        let at = later(first, step);
        let x = $input0(at, channel);
        let delta = $input1(at, channel);
        var y = skip * x;
        for (var n = 0u; n < $SIZE; n++) {
            held[n] = exp(delta * rates[n]) * held[n] + delta * x * $input2(at, n);
            y += held[n] * $input3(at, n);
        }
        $emit(at, channel, y);
    }
    for (var n = 0u; n < $SIZE; n++) {
        memory[state + n * $WIDTH] = held[n];
    }
}
