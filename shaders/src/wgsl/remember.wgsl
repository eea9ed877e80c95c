// Appends a row's keys and values to its agent's cache, which is [slot][position][keys then values].
// A thread takes one element of each.

fn $run(at: At, lane: u32, block: u32) {
    let i = block * $LANES + lane;
    if i < $KEY_WIDTH && at.live {
        let entry = (at.slot * run.capacity + at.position) * 2u * $KEY_WIDTH;
        memory[entry + i] = $input1(at, i);
        memory[entry + $KEY_WIDTH + i] = $input2(at, i);
    }
}
