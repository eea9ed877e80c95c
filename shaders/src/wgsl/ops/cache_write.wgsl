// Stores a row's keys and values in its agent's cache, unless a later row takes that place in the ring.
// A thread takes one element of each.

fn $run(at: At, lane: u32, block: u32) {
    let i = block * $LANES + lane;
    if i < $KEY_WIDTH && at.live && $remaining(at) <= $WINDOW {
        let entry = $entry(at, at.position);
        memory[entry + i] = $input1(at, i);
        memory[entry + $KEY_WIDTH + i] = $input2(at, i);
    }
}
