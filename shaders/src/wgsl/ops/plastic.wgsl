// A plastic layer. A team takes one agent through its whole sequence. $SPAN neighbouring lanes take neighbouring outputs,
// and the lanes beyond share out the columns, so the team reads whole cache lines. Each weight belongs to one thread.

const $SPLIT = $LANES / $SPAN;

alias $Batch = array<vec4f, {{ batch }}>;

fn $pre(at: At, column: u32) -> f32 {
    return select(1.0, $input0(at, min(column, $DEPTH - 1u)), column < $DEPTH);
}

fn $present(at: At, row: u32, column: u32) -> f32 {
    if at.position == 0u {
        return $weight0(at, row, column);
    }
    return memory[$state(at) + column * $WIDTH + row];
}

fn $rule(at: At, row: u32, term: u32, column: u32) -> f32 {
    return $weight1(at, row, term * $COLUMNS + column);
}

// Unlike `clamp`, it passes NaN on.
fn $limited(weight: f32) -> f32 {
    return select(clamp(weight, -$LIMIT, $LIMIT), weight, is_nan(weight));
}

fn $step(at: At, lane: u32) {
    var gate = 1.0;
{% if is_gated %}
    var part = 0.0;
    for (var column = lane; column < $COLUMNS; column += $LANES) {
        part += $pre(at, column) * $present(at, {{ gate }}u, column);
    }
    gate = {{ activation }}(team_sum(vec4f(part), lane, $LANES, 1u).x);
    storageBarrier();
{% endif %}
    for (var first = 0u; first < $WIDTH; first += $SPAN) {
        let row = min(first + lane % $SPAN, $WIDTH - 1u);
        let ahead = $read(at, row, lane / $SPAN);
        var sum = 0.0;
        {% filter unroll %}
        for (var turn = 0u; turn < {{ repeats }}u; turn++) {
            let column = turn * $SPLIT + lane / $SPAN;
            if $COLUMNS % $SPLIT == 0u || column < $COLUMNS {
                sum += $pre(at, column) * $present(at, row, column);
            }
        }
        {% endfilter %}
        let post = {{ activation }}(team_sum(vec4f(sum), lane, $LANES, $SPAN).x);
        if first + lane % $SPAN < $WIDTH && at.live {
            $learn(at, row, lane / $SPAN, ahead, post, gate);
            for (var done = {{ batch }}u * $SPLIT; done < $COLUMNS; done += {{ batch }}u * $SPLIT) {
                $learn(at, row, done + lane / $SPAN, $read(at, row, done + lane / $SPAN), post, gate);
            }
        }
        if first + lane < $WIDTH && lane < $SPAN {
            $emit(at, row, post);
        }
    }
{% if is_gated %}
    storageBarrier();
{% endif %}
}

// A thread reads a batch of weights and their rules before it writes any, so that it waits for them together. Each comes
// as its value, its rate, and the parts of its change with and without `post`.
fn $read(at: At, row: u32, first: u32) -> $Batch {
    var batch: $Batch;
    {% filter unroll %}
    for (var turn = 0u; turn < {{ batch }}u; turn++) {
        let column = min(first + turn * $SPLIT, $COLUMNS - 1u);
        let pre = $pre(at, column);
        let with_post = $rule(at, row, 1u, column) * pre + $rule(at, row, 3u, column);
        let without = $rule(at, row, 2u, column) * pre + $rule(at, row, 4u, column);
        batch[turn] = vec4f($present(at, row, column), $rule(at, row, 0u, column), with_post, without);
    }
    {% endfilter %}
    return batch;
}

fn $learn(at: At, row: u32, first: u32, batch: $Batch, post: f32, gate: f32) {
    {% filter unroll %}
    for (var turn = 0u; turn < {{ batch }}u; turn++) {
        let column = first + turn * $SPLIT;
        let own = batch[turn];
        if column < $COLUMNS {
            memory[$state(at) + column * $WIDTH + row] = $limited(own.x + gate * own.y * (own.z * post + own.w));
        }
    }
    {% endfilter %}
}

fn $run(first: At, lane: u32, block: u32) {
    for (var step = 0u; step < sequence_length(); step++) {
        $step(later(first, step), lane);
    }
}
