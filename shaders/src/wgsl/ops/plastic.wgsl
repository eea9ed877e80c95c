// A plastic layer. A team takes one agent through its whole sequence. $SPAN neighbouring lanes take neighbouring outputs,
// and the lanes beyond share out the columns, so the team reads whole cache lines. Each weight belongs to one thread.
//
// A thread reads a batch of weights, or of their rules, before it writes any, so that it waits for them together. A branch
// at each read would prevent that, so an agent's first step begins by copying its innate weights to its state.

const $SPLIT = $LANES / $SPAN;
const $STRIDE = {{ batch }}u * $SPLIT;

alias $Batch = array<f32, {{ batch }}>;

fn $pre(at: At, column: u32) -> f32 {
    return select(1.0, $input0(at, min(column, $DEPTH - 1u)), column < $DEPTH);
}

fn $place(at: At, row: u32, column: u32) -> u32 {
    return $state(at) + column * $WIDTH + row;
}

// A thread's column in this turn of the batch that follows `done` columns. It may lie past the last.
fn $column(lane: u32, done: u32, turn: u32) -> u32 {
    return done + turn * $SPLIT + lane % $LANES / $SPAN;
}

fn $rule(at: At, row: u32, term: u32, column: u32) -> f32 {
    return $weight1(at, row, term * $COLUMNS + column);
}

// Unlike `clamp`, it passes NaN on.
fn $limited(weight: f32) -> f32 {
    return select(clamp(weight, -$LIMIT, $LIMIT), weight, is_nan(weight));
}

fn $read(at: At, lane: u32, row: u32, done: u32) -> $Batch {
    var batch: $Batch;
    {% filter unroll %}
    for (var turn = 0u; turn < {{ batch }}u; turn++) {
        batch[turn] = memory[$place(at, row, min($column(lane, done, turn), $COLUMNS - 1u))];
    }
    {% endfilter %}
    return batch;
}

fn $weighted(at: At, lane: u32, done: u32, batch: $Batch) -> f32 {
    var sum = 0.0;
    {% filter unroll %}
    for (var turn = 0u; turn < {{ batch }}u; turn++) {
        let column = $column(lane, done, turn);
        sum += select(0.0, $pre(at, column) * batch[turn], $COLUMNS % $STRIDE == 0u || column < $COLUMNS);
    }
    {% endfilter %}
    return sum;
}

fn $learn(at: At, lane: u32, row: u32, done: u32, batch: $Batch, post: f32, gate: f32) {
    var learned: $Batch;
    {% filter unroll %}
    for (var turn = 0u; turn < {{ batch }}u; turn++) {
        let column = min($column(lane, done, turn), $COLUMNS - 1u);
        let pre = $pre(at, column);
        let with_post = $rule(at, row, 1u, column) * pre + $rule(at, row, 3u, column);
        let change = with_post * post + $rule(at, row, 2u, column) * pre + $rule(at, row, 4u, column);
        learned[turn] = $limited(batch[turn] + gate * $rule(at, row, 0u, column) * change);
    }
    {% endfilter %}
    {% filter unroll %}
    for (var turn = 0u; turn < {{ batch }}u; turn++) {
        if $COLUMNS % $STRIDE == 0u || $column(lane, done, turn) < $COLUMNS {
            memory[$place(at, row, $column(lane, done, turn))] = learned[turn];
        }
    }
    {% endfilter %}
}

fn $step(at: At, lane: u32) {
    var gate = 1.0;
{% if is_gated %}
    storageBarrier();
    var part = 0.0;
    for (var column = lane; column < $COLUMNS; column += $LANES) {
        part += $pre(at, column) * memory[$place(at, {{ gate }}u, column)];
    }
    gate = {{ activation }}(team_sum(vec4f(part), lane, $LANES, 1u).x);
    storageBarrier();
{% endif %}
    for (var first = 0u; first < $WIDTH; first += $SPAN) {
        let row = min(first + lane % $SPAN, $WIDTH - 1u);
        let held = $read(at, lane, row, 0u);
        var sum = $weighted(at, lane, 0u, held);
        for (var done = $STRIDE; done < $COLUMNS; done += $STRIDE) {
            sum += $weighted(at, lane, done, $read(at, lane, row, done));
        }
        let post = {{ activation }}(team_sum(vec4f(sum), lane, $LANES, $SPAN).x);
        if first + lane % $SPAN < $WIDTH && at.live {
            $learn(at, lane, row, 0u, held, post, gate);
            for (var done = $STRIDE; done < $COLUMNS; done += $STRIDE) {
                $learn(at, lane, row, done, $read(at, lane, row, done), post, gate);
            }
        }
        if first + lane < $WIDTH && lane < $SPAN {
            $emit(at, row, post);
        }
    }
}

fn $run(first: At, lane: u32, block: u32) {
    if first.position == 0u && first.live {
        for (var row = lane % $SPAN; row < $WIDTH; row += $SPAN) {
            for (var column = lane / $SPAN; column < $COLUMNS; column += $SPLIT) {
                memory[$place(first, row, column)] = $weight0(first, row, column);
            }
        }
    }
    for (var step = 0u; step < sequence_length(); step++) {
        $step(later(first, step), lane);
    }
}
