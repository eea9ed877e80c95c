// Attention over the cache, with a running softmax so that no score matrix is built.
//
// A workgroup takes one query head of one row, and $LANES positions at a time. First each lane scores
// one position; then each lane sums every $LANES-th element of the head over those positions.

const ELEMENTS = ($SIZE + $LANES - 1u) / $LANES;

var<workgroup> query: array<f32, $SIZE>;
var<workgroup> shares: array<f32, $LANES>;

fn $run(at: At, lane: u32, head: u32) {
    let first = head / $GROUP * $SIZE;
    let end = at.position + select($remaining(at), 1u, $CAUSAL);
    for (var i = lane; i < $SIZE; i += $LANES) {
        query[i] = $input0(at, head * $SIZE + i) * $SCALE;
    }
    workgroupBarrier();

    var largest = LOWEST;
    var total = 0.0;
    var sums: array<f32, ELEMENTS>;
    for (var start = max(end, $WINDOW) - $WINDOW; start < end; start += $LANES) {
        let count = min($LANES, end - start);
        var score = LOWEST;
        if lane < count {
            score = 0.0;
            for (var i = 0u; i < $SIZE; i++) {
                score += query[i] * $key(at, start + lane, first + i);
            }
            score = $capped(score);
        }
        let peak = max(largest, team_max(score, lane, $LANES));
        let share = select(0.0, exp(score - peak), lane < count);
        let fade = exp(largest - peak);
        shares[lane] = share;
        total = total * fade + team_sum(vec4f(share), lane, $LANES, 1u).x;
        largest = peak;

        for (var element = 0u; element < ELEMENTS; element++) {
            let i = first + min(element * $LANES + lane, $SIZE - 1u);
            var sum = sums[element] * fade;
            for (var position = 0u; position < count; position++) {
                sum += shares[position] * $value(at, start + position, i);
            }
            sums[element] = sum;
        }
    }
    for (var element = 0u; element < ELEMENTS; element++) {
        let i = element * $LANES + lane;
        if i < $SIZE {
            $emit(at, head * $SIZE + i, sums[element] / total);
        }
    }
}
