// Part of an episode for each agent. A team of LANES threads takes one agent through the network and the task
// in turn, and every lane follows the task by itself. The task supplies `observe`, `act` and `describe`.
//
// `input` holds the states in which episodes start, `output` a record for each agent, and `progress` the
// episodes that go on in a later dispatch.

{% include "prelude/common" %}

const LANES = {{ lanes }}u;
const TEAM_SCRATCH = {{ team_scratch }}u;

@group(0) @binding(4) var<storage, read_write> progress: array<f32>;

var<workgroup> scratch: array<f32, WORKGROUP / LANES * TEAM_SCRATCH>;
var<workgroup> is_anyone_playing: atomic<u32>;
var<workgroup> goes_on: u32;

fn scratch_index(at: At, offset: u32, stride: u32) -> u32 {
    return thread / LANES * TEAM_SCRATCH + offset;
}

fn sequence_length() -> u32 {
    return 1u;
}

// The whole workgroup must call it.
fn all_are_over(is_over: bool) -> bool {
    if thread == 0u {
        atomicStore(&is_anyone_playing, 0u);
    }
    workgroupBarrier();
    atomicOr(&is_anyone_playing, u32(!is_over));
    workgroupBarrier();
    if thread == 0u {
        goes_on = atomicLoad(&is_anyone_playing);
    }
    return workgroupUniformLoad(&goes_on) == 0u;
}

@compute @workgroup_size(WORKGROUP)
fn main(
    @builtin(workgroup_id) group: vec3u,
    @builtin(num_workgroups) groups: vec3u,
    @builtin(local_invocation_index) index: u32,
) {
    // The remainder shows the compiler that indices into `scratch` need no clamping.
    thread = index % WORKGROUP;
    let lane = index % LANES;
    let team = run.first_slot + (group.y * groups.x + group.x) * (WORKGROUP / LANES) + index / LANES;
    let slot = min(team, run.agents - 1u);
    let agent = run.first + slot;
    var at = At(team < run.agents, slot, 0u, 0u, run.elapsed, 0u);
    hold(at, lane);

    var state: State;
    let kept = agent * (STATE + 2u);
    let start = (run.episode + agent * run.own_starts) * STATE;
    for (var i = 0u; i < STATE; i++) {
        state[i] = select(progress[kept + i], input[start + i], run.elapsed == 0u);
    }
    let was_over = run.elapsed > 0u && progress[kept + STATE] != 0.0;
    var is_over = was_over;
    // Kahan's sum of the rewards goes on through all dispatches: `excess` is what rounding has added to `score`.
    let is_first = run.episode + run.elapsed == 0u;
    var score = select(output[agent * RECORD], 0.0, is_first);
    var excess = select(progress[kept + STATE + 1u], 0.0, is_first);
    var steps = 0u;

    for (var iteration = 0u; iteration < run.steps; iteration++) {
        if iteration % 32u == 0u && all_are_over(is_over) {
            break;
        }
        var observation = observe(state);
        for (var i = 0u; i < OBSERVATIONS; i++) {
            if lane == 0u {
                scratch[scratch_index(at, INPUT_OFFSET, 0u) + i] = observation[i];
            }
        }
        workgroupBarrier();
        network(at, lane);
        var outputs: Outputs;
        var total = 0.0;
        for (var i = 0u; i < ACTIONS; i++) {
            outputs[i] = scratch[scratch_index(at, OUTPUT_OFFSET, 0u) + i];
            total += outputs[i];
        }
        if !is_over {
            let step = act(&state, outputs);
            let term = opaque(nan_unless(!is_nan(total), step.reward) - excess);
            let sum = opaque(score + term);
            excess = opaque(sum - score) - term;
            score = sum;
            steps++;
            is_over = step.is_over || at.position + 1u == STEPS;
        }
        at.position++;
    }

    storageBarrier();
    if lane > 0u || !at.live {
        return;
    }
    for (var i = 0u; i < STATE; i++) {
        progress[kept + i] = state[i];
    }
    progress[kept + STATE] = f32(is_over);
    progress[kept + STATE + 1u] = excess;
    let traits = select(vec2f(), describe(state), is_over && !was_over);
    output[agent * RECORD] = score;
    output[agent * RECORD + 1u] = select(output[agent * RECORD + 1u], 0.0, is_first) + traits.x;
    output[agent * RECORD + 2u] = select(output[agent * RECORD + 2u], 0.0, is_first) + traits.y;
    output[agent * RECORD + 3u] = select(output[agent * RECORD + 3u], 0.0, is_first) + f32(steps);
}

// The same number, in a way that keeps a compiler from rearranging the sums around it.
fn opaque(value: f32) -> f32 {
    return bitcast<f32>(bitcast<u32>(value) | run.zero);
}
