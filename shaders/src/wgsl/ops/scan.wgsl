// Mamba's selective scan. A thread takes one channel of one agent through its whole sequence, with the
// channel's $SIZE state elements in registers. In Mamba 2, a head of $CHANNELS has one rate, and $SHARING
// channels have the same B and C.

fn $run(first: At, lane: u32, block: u32) {
    let channel = block * $LANES + lane;
    if channel >= $WIDTH || !first.live {
        return;
    }
    let state = $state(first) + channel;
    let head = channel / $CHANNELS;
    let group = channel / $SHARING * $SIZE;
    let skip = $weight1(first, head, 0u);
    var rates: array<f32, $RATES>;
    var held: array<f32, $SIZE>;
    for (var n = 0u; n < $SIZE; n++) {
        rates[n % $RATES] = -exp($weight0(first, head, n % $RATES));
        held[n] = recall(first, state + n * $WIDTH);
    }
    for (var step = 0u; step < sequence_length(); step++) {
        let at = later(first, step);
        let x = $input0(at, channel);
        let delta = $input1(at, head);
        var y = skip * x;
        for (var n = 0u; n < $SIZE; n++) {
            held[n] = exp(delta * rates[n % $RATES]) * held[n] + delta * x * $input2(at, group + n);
            y += held[n] * $input3(at, group + n);
        }
        $emit(at, channel, y);
    }
    for (var n = 0u; n < $SIZE; n++) {
        memory[state + n * $WIDTH] = held[n];
    }
}
