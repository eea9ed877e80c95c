// Picks the highest scores. One thread takes a row. Each pick is the best score that ranks after the one
// before it, which needs no memory.

fn $run(at: At, lane: u32, block: u32) {
    const COUNT = $WIDTH / 2u;
    if lane > 0u {
        return;
    }
    var scores: array<f32, COUNT>;
    var previous = 0u;
    for (var pick = 0u; pick < COUNT; pick++) {
        let limit = scores[max(pick, 1u) - 1u];
        var best = $DEPTH;
        for (var id = 0u; id < $DEPTH; id++) {
            let score = $input0(at, id);
            let is_left = pick == 0u || score < limit || (score == limit && id > previous);
            if is_left && (best == $DEPTH || score > scores[pick]) {
                best = id;
                scores[pick] = score;
            }
        }
        previous = min(best, $DEPTH - 1u);
        $emit(at, pick, f32(previous));
    }
    var total = 0.0;
    for (var i = 0u; i < select($DEPTH, COUNT, $NORMALIZED); i++) {
        total += exp(select($input0(at, i), scores[min(i, COUNT - 1u)], $NORMALIZED) - scores[0]);
    }
    for (var pick = 0u; pick < COUNT; pick++) {
        $emit(at, COUNT + pick, exp(scores[pick] - scores[0]) / total);
    }
}
