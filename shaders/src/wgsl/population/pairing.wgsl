// Who is born into which row, worked out from the fates that a user's shader has written. `Population::breed` in
// neurula-runtime does the same on the host.
//
// The entry points run in their order here. A thread takes one row, and a workgroup one block of rows, except where it says
// otherwise. Every rank comes from a prefix sum, so no result depends on the order in which threads run.

{% include "prelude/noise" %}
{% include "population/types" %}

const BLOCK = 256u;
const MAX_CHILDREN = 255u;
// In the place of a child's row: it takes its mother's.
const HEIR = 0xffffffffu;

// The first words of `work`. The four counts have 64 bits each.
const BIRTHS = 0u;
const DEATHS = 2u;
const REFUSED = 4u;
const FAULTS = 6u;
const LIVING = 8u;
const NEW_FAULTS = 9u;
const TOTALS = 12u;
const HEADER = 16u;

struct Settings {
    start: u32,
    capacity: u32,
    page_slots: u32,
    outputs: u32,
    clock: u32,  // an agent's position is this less its start
    chunks: u32,
    tick: vec2u,
    generation_key: vec2u,
}

// `Agent` and `Run` in `prelude/common.wgsl`. The last fields say which of its page's agents a run takes.
struct Agent {
    slot: u32,
    row: u32,
    position: u32,
}

struct Run {
    first: u32,
    agents: u32,
    @size(12) steps: u32,
    @size(44) clock: u32,
    page: u32,
    skipped: u32,
    @size(184) most: u32,
}

@group(0) @binding(0) var<uniform> settings: Settings;
@group(0) @binding(1) var<storage, read_write> fates: array<Fate>;
@group(0) @binding(2) var<storage, read_write> living: array<u32>;
@group(0) @binding(3) var<storage, read_write> lineages: array<Lineage>;
@group(0) @binding(4) var<storage, read_write> births: Births;
@group(0) @binding(5) var<storage, read_write> output: array<f32>;
@group(0) @binding(6) var<storage, read_write> agent_table: array<Agent>;
@group(0) @binding(7) var<storage, read_write> runs: array<Run>;
@group(0) @binding(8) var<storage, read_write> work: array<atomic<u32>>;

var<workgroup> partial: array<vec4u, BLOCK>;

// After its header, `work` has these five lists.
fn start_at(row: u32) -> u32 { return HEADER + row; }
fn is_mate_at(row: u32) -> u32 { return start_at(settings.capacity) + row; }
fn free_row_at(rank: u32) -> u32 { return is_mate_at(settings.capacity) + rank; }
fn block_sums_at(block: u32) -> u32 { return free_row_at(settings.capacity) + 4u * block; }
// Where the page's agents start in the table. One more has the end of the last.
fn page_at(page: u32) -> u32 { return block_sums_at(blocks()) + page; }

fn blocks() -> u32 { return (settings.capacity + BLOCK - 1u) / BLOCK; }
fn load(at: u32) -> u32 { return atomicLoad(&work[at]); }
fn store(at: u32, value: u32) { atomicStore(&work[at], value); }
fn load_four(at: u32) -> vec4u { return vec4u(load(at), load(at + 1u), load(at + 2u), load(at + 3u)); }

fn store_four(at: u32, values: vec4u) {
    store(at, values.x);
    store(at + 1u, values.y);
    store(at + 2u, values.z);
    store(at + 3u, values.w);
}

fn add_to_count(at: u32, amount: u32) {
    let low = load(at) + amount;
    store(at, low);
    store(at + 1u, load(at + 1u) + u32(low < amount));
}

// The sum of the values of the threads before this one. The whole workgroup must call it, once.
fn prefix_sum(value: vec4u, thread: u32) -> vec4u {
    var sum = value;
    for (var gap = 1u; gap < BLOCK; gap *= 2u) {
        partial[thread] = sum;
        workgroupBarrier();
        if thread >= gap {
            sum += partial[thread - gap];
        }
        workgroupBarrier();
    }
    return sum - value;
}

// What a row adds to the four sums: the children that need a free row, the free rows, the rows that stay taken, and the
// children that take their mother's row.
fn summands(row: u32) -> vec4u {
    if row >= settings.capacity {
        return vec4u();
    }
    if living[row] == 0u {
        return vec4u(0u, 1u, 0u, 0u);
    }
    let fate = fates[row];
    if fate.dies == 0u {
        return vec4u(fate.children, 0u, 1u, 0u);
    }
    if fate.children > 1u || load(is_mate_at(row)) != 0u {
        return vec4u(fate.children, 0u, 0u, 0u);
    }
    return select(vec4u(0u, 1u, 0u, 0u), vec4u(0u, 0u, 1u, 1u), fate.children == 1u);
}

// Cancels the births that cannot be, and marks the mates of the others.
@compute @workgroup_size(BLOCK)
fn check(@builtin(global_invocation_id) id: vec3u) {
    let row = id.x;
    if row >= settings.capacity || fates[row].children == 0u || living[row] == 0u {
        return;
    }
    let mate = fates[row].mate;
    let is_found = mate == ALONE || (mate < settings.capacity && living[mate] != 0u);
    if !is_found || fates[row].children > MAX_CHILDREN {
        fates[row].children = 0u;
        atomicAdd(&work[NEW_FAULTS], 1u);
    } else if mate != ALONE && mate != row {
        store(is_mate_at(mate), 1u);
    }
}

@compute @workgroup_size(BLOCK)
fn sum_blocks(@builtin(workgroup_id) block: vec3u, @builtin(local_invocation_index) thread: u32) {
    let own = summands(block.x * BLOCK + thread);
    let before = prefix_sum(own, thread);
    if thread == BLOCK - 1u {
        store_four(block_sums_at(block.x), before + own);
    }
}

// One workgroup turns each block's sums into those of the blocks before it, and keeps the counts.
@compute @workgroup_size(BLOCK)
fn sum_all(@builtin(local_invocation_index) thread: u32) {
    let share = (blocks() + BLOCK - 1u) / BLOCK;
    let end = min((thread + 1u) * share, blocks());
    var own = vec4u();
    for (var block = thread * share; block < end; block++) {
        own += load_four(block_sums_at(block));
    }
    var sum = prefix_sum(own, thread);
    for (var block = thread * share; block < end; block++) {
        let sums = load_four(block_sums_at(block));
        store_four(block_sums_at(block), sum);
        sum += sums;
    }
    if thread == BLOCK - 1u {
        let granted = min(sum.x, sum.y);
        births.count = granted + sum.w;
        births.living = granted + sum.z;
        add_to_count(BIRTHS, births.count);
        add_to_count(DEATHS, load(LIVING) + sum.w - sum.z);
        add_to_count(REFUSED, sum.x - granted);
        add_to_count(FAULTS, atomicExchange(&work[NEW_FAULTS], 0u));
        store(LIVING, births.living);
        store(page_at((settings.capacity - 1u) / settings.page_slots + 1u), births.living);
        store_four(TOTALS, sum);
    }
}

// Lists the free rows and the births, and makes the table of those who live on or are born.
@compute @workgroup_size(BLOCK)
fn place(@builtin(workgroup_id) block: vec3u, @builtin(local_invocation_index) thread: u32) {
    let row = block.x * BLOCK + thread;
    let own = summands(row);
    let before = prefix_sum(own, thread) + load_four(block_sums_at(block.x));
    if row >= settings.capacity {
        return;
    }
    let granted = min(load(TOTALS), load(TOTALS + 1u));
    let fate = fates[row];
    fates[row] = Fate(0u, 0u, 0u, ALONE);
    store(is_mate_at(row), 0u);

    // For now a child's row is the rank of that among the free ones, with its number in the litter in the top byte.
    let first = before.w + min(before.x, granted);
    for (var sibling = 0u; sibling < own.x && before.x + sibling < granted; sibling++) {
        births.children[first + sibling] = Child((before.x + sibling) | (sibling << 24u), row, fate.mate);
    }
    if own.w != 0u {
        births.children[first] = Child(HEIR, row, fate.mate);
    }
    let is_filled = own.y != 0u && before.y < granted;
    if is_filled {
        store(free_row_at(before.y), row);
    }

    if living[row] != 0u && fate.dies != 0u {
        for (var i = row * settings.outputs; i < (row + 1u) * settings.outputs; i++) {
            output[i] = 0.0;
        }
    }
    let is_alive = own.z != 0u || is_filled;
    living[row] = u32(is_alive);
    let rank = before.z + min(before.y, granted);
    if row % settings.page_slots == 0u {
        store(page_at(row / settings.page_slots), rank);
    }
    if is_alive {
        if is_filled || own.w != 0u || fate.resets != 0u {
            store(start_at(row), settings.clock);
        }
        agent_table[rank] = Agent(row % settings.page_slots, row, 0u - load(start_at(row)));
    }
}

// A thread takes one birth, and gives the child its row and its lineage.
@compute @workgroup_size(BLOCK)
fn name(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= births.count {
        return;
    }
    let child = births.children[id.x];
    var row = child.mother;
    var sibling = 0u;
    if child.row != HEIR {
        row = load(free_row_at(child.row & 0xffffffu));
        sibling = child.row >> 24u;
    }
    let mother = lineages[child.mother];
    var family = fork_wide(settings.generation_key, mother.id);
    var lineage = Lineage(vec2u(), mother.id, vec2u(), settings.tick, mother.generation, 1u);
    if child.father != ALONE {
        let father = lineages[child.father];
        family = fork_wide(family, father.id);
        lineage.father = father.id;
        lineage.generation = max(mother.generation, father.generation);
        lineage.parents = 2u;
    }
    lineage.id = threefry(family, vec2u(sibling, 0u));
    lineage.generation = min(lineage.generation, 0xfffffffeu) + 1u;
    lineages[row] = lineage;
    births.children[id.x].row = row;
}

// This one comes before each step, and is no part of a breeding. A thread takes one run of the network, and tells it which
// entries of the table are its own.
@compute @workgroup_size(BLOCK)
fn share_out(@builtin(global_invocation_id) id: vec3u) {
    if id.x < settings.chunks {
        let run = &runs[id.x];
        let end = load(page_at(run.page + 1u));
        run.first = min(load(page_at(run.page)) + run.skipped, end);
        run.agents = min(run.most, end - run.first);
        run.clock = settings.clock;
    }
}
