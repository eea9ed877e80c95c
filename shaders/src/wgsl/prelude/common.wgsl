// What every shader starts with.
//
// A shader is this file, `math.wgsl`, one or more operations and a main function. A team of
// `$LANES` neighbouring threads does an operation for one row, in `$BLOCKS` independent parts.
//
// In an operation's file, `$` stands for a prefix that is unique to the step. `operands.rs` defines:
//   $WIDTH, $DEPTH                   the widths of the output and of the first input
//   $PARTS                           the parts of a row, on each of which the operation runs by itself
//   $input0(at, i), $input1 ...      element i of an input
//   $parameter0(at, group, column)   rows 4·group to 4·group + 3 of a column; zeros if it is absent
//   $weight0(at, row, column)        one of them
//   $terms0(at, group, iteration)         $TERMS0 terms of those rows' products with the first input
//   $base0(at, group)                what those products start from: the bias, and any low-rank term
//   $bases0(at, group)               the same for four rows
//   $emit(at, i, value)              applies the step's activation and writes element i
//   $state(at)                       where the agent's fixed state starts in `memory`
//   $cache(at)                       the same for its attention cache

{% if uses_matrix_units %}
enable f16;
enable wgpu_cooperative_matrix;
{% endif %}
{% include "prelude/math" %}
{% include "prelude/circle" %}
{% if is_perturbed %}
{% include "prelude/stream" %}
{% include "prelude/perturbation" %}
{% endif %}

const WORKGROUP = {{ workgroup }}u;
// Whether several steps share a shader that has `main/step.wgsl`.
const IS_BUNDLE = {{ "true" if is_bundle else "false" }};
// The neighbouring threads that can exchange values, which may be 1.
const SUBGROUP = {{ subgroup }}u;

// The value of the thread whose number differs in the bit `gap`.
fn exchanged(value: vec4f, gap: u32) -> vec4f {
    return {{ "subgroupShuffleXor(value, gap)" if subgroup > 1 else "value" }};
}

struct Run {
    first: u32,     // the first agent of this dispatch in `agent_table`
    agents: u32,
    steps: u32,
    elapsed: u32,   // steps taken by earlier dispatches of this tick
    io_steps: u32,  // rows of each agent in `input` and `output`
    clock: u32,     // added to each agent's `position`
    capacity: u32,  // positions of each slot in an attention cache, if its window allows
    zero: u32,
    episode: u32,   // of a rollout
    own_starts: u32,  // the episodes of each agent if they have starts of their own, or else 0
    first_slot: u32,  // of a rollout's dispatch
}

struct Agent {
    slot: u32,      // in the bound page of the pool
    row: u32,       // in `input` and `output`
    position: u32,
}

// One step of one agent.
struct At {
    live: bool,     // false for a team past the end, which only keeps the barriers company
    slot: u32,
    row: u32,       // in the intermediates
    io: u32,        // in `input` and `output`
    position: u32,  // steps that the agent took before this one
    part: u32,
}

// Sixteen quantised weights of each of four rows, with the scale and the offset that they share.
struct Sixteen {
    codes: array<vec4u, 4>,
    line: mat2x4f,
}

@group(0) @binding(0) var<uniform> run: Run;
@group(0) @binding(1) var<storage, read> agent_table: array<Agent>;
@group(0) @binding(2) var<storage, read> input: array<f32>;
@group(0) @binding(3) var<storage, read_write> output: array<f32>;
@group(1) @binding(0) var<storage, read_write> memory: array<f32>;

const LOWEST = -3.4e38f;
// Each thread reads this many partial results sooner than a team halves them.
const FEW = 8u;

var<private> thread: u32;
var<workgroup> partial: array<vec4f, WORKGROUP>;

fn locate(index: u32, step: u32) -> At {
    let last = min(index, run.agents - 1u);
    let agent = agent_table[run.first + last];
    let taken = run.elapsed + step;
    return At(
        index < run.agents,
        agent.slot,
        last * run.steps + step,
        agent.row * run.io_steps + taken,
        agent.position + run.clock + taken,
        0u,
    );
}

fn later(at: At, steps: u32) -> At {
    return At(at.live, at.slot, at.row + steps, at.io + steps, at.position + steps, at.part);
}

fn in_part(at: At, part: u32) -> At {
    return At(at.live, at.slot, at.row, at.io, at.position, part);
}

// WGSL allows no constant to be NaN.
fn nan_unless(holds: bool, value: f32) -> f32 {
    return select(bitcast<f32>(0x7fc00000u | run.zero), value, holds);
}

// Any id becomes one that can be read.
fn clamped(id: f32, rows: u32) -> u32 {
    return min(u32(id), rows - 1u);
}

fn is_below(id: f32, rows: u32) -> bool {
    return !is_nan(id) && id >= 0.0 && id < f32(rows);
}

// An agent that has taken no step starts clean, whatever its slot's last owner left.
fn recall(at: At, index: u32) -> f32 {
    return select(memory[index], 0.0, at.position == 0u);
}

// Sums over the lanes of a team that are `stride` apart. The whole workgroup must call it. Written out, its loops are
// quicker, but they would cost a swarm 6% of its bandwidth.
fn team_sum(value: vec4f, lane: u32, lanes: u32, stride: u32) -> vec4f {
    var sum = value;
    let apart = max(stride, min(lanes, SUBGROUP));
    {% filter unroll(7 if is_bundle else 0) %}
    for (var gap = stride; gap < apart; gap *= 2u) {
        sum += exchanged(sum, gap);
    }
    {% endfilter %}
    if apart >= lanes {
        return sum;
    }
    partial[thread] = sum;
    workgroupBarrier();
    let few = min(lanes, FEW * apart);
    for (var gap = lanes / 2u; gap >= few; gap /= 2u) {
        if lane < gap {
            partial[thread] += partial[thread + gap];
        }
        workgroupBarrier();
    }
    sum = vec4f();
    {% filter unroll(8 if is_bundle else 0) %}
    for (var other = 0u; other < few; other += apart) {
        sum += partial[thread - lane + other + lane % stride];
    }
    {% endfilter %}
    workgroupBarrier();
    return sum;
}

// The largest value of a team. The whole workgroup must call it.
fn team_max(value: f32, lane: u32, lanes: u32) -> f32 {
    var largest = value;
    let apart = min(lanes, SUBGROUP);
    {% filter unroll(7 if is_bundle else 0) %}
    for (var gap = 1u; gap < apart; gap *= 2u) {
        largest = max(largest, exchanged(vec4f(largest), gap).x);
    }
    {% endfilter %}
    if apart >= lanes {
        return largest;
    }
    partial[thread].x = largest;
    workgroupBarrier();
    let few = min(lanes, FEW * apart);
    for (var gap = lanes / 2u; gap >= few; gap /= 2u) {
        if lane < gap {
            partial[thread].x = max(partial[thread].x, partial[thread + gap].x);
        }
        workgroupBarrier();
    }
    {% filter unroll(8 if is_bundle else 0) %}
    for (var other = 0u; other < few; other += apart) {
        largest = max(largest, partial[thread - lane + other].x);
    }
    {% endfilter %}
    workgroupBarrier();
    return largest;
}
