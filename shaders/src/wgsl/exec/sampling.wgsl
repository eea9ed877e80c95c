// Draws a token from one row of logits, by the rule of `TokenSampling`.
//
// One workgroup does it all. Each thread owns a run of neighbouring tokens. Nothing is sorted: top-k and top-p each come
// down to a floor under the logits, which is found a byte at a time from histograms.

struct Draw {
    first: u32,
    tokens: u32,
    top_k: u32,
    temperature: f32,
    top_p: f32,
    place: f32,
}

@group(0) @binding(0) var<uniform> draw: Draw;
// As bits, because a shader may take it that no number is NaN or infinite.
@group(0) @binding(1) var<storage, read> logits: array<u32>;
@group(0) @binding(3) var<storage, read_write> drawn: u32;

const THREADS = 256u;
const NONE = 0xffffffffu;
const SIGN = 0x80000000u;
const INFINITY = 0x7f800000u;
// The key of the lowest finite number.
const LOWEST = 0x00800000u;
// A share of 1 in a histogram. Whole numbers add up to the same in any order.
const WHOLE = 1073741824.0;

var<workgroup> best_key: atomic<u32>;
var<workgroup> best_id: atomic<u32>;
var<workgroup> bins: array<atomic<u32>, THREADS>;
var<workgroup> sums: array<f32, THREADS>;
// The bytes of a floor that are known, and how much must still be found below the bins that were passed.
var<workgroup> search: vec2u;

var<private> run: vec2u;
var<private> best: f32;

// A whole number in the order of the logits, with NaN above all.
fn key(id: u32) -> u32 {
    let bits = logits[draw.first + id];
    if (bits & ~SIGN) > INFINITY {
        return NONE;
    }
    return select(bits | SIGN, ~bits, bits > SIGN);
}

fn number(key: u32) -> f32 {
    return bitcast<f32>(select(~key, key & ~SIGN, key >= SIGN));
}

fn weight(key: u32) -> f32 {
    let gap = best - number(key);
    return select(0.0, exp(-gap / draw.temperature), gap <= 87.0 * draw.temperature);
}

// The weight of all tokens from `floor` up. It leaves that of each run in `sums`.
fn total(thread: u32, floor: u32) -> f32 {
    var sum = 0.0;
    for (var id = run.x; id < run.y; id++) {
        let key = key(id);
        if key >= floor {
            sum += weight(key);
        }
    }
    workgroupBarrier();
    sums[thread] = sum;
    workgroupBarrier();
    sum = 0.0;
    for (var other = 0u; other < THREADS; other++) {
        sum += sums[other];
    }
    return sum;
}

// The highest key from which up the tokens amount to `wanted`, and at least `floor`. Each counts as its weight times
// `scale`, or as one if that is 0.
fn raised(thread: u32, floor: u32, wanted: u32, scale: f32) -> u32 {
    var known = vec2u(0u, wanted);
    for (var byte = 0u; byte < 4u; byte++) {
        let shift = 24u - 8u * byte;
        atomicStore(&bins[thread], 0u);
        workgroupBarrier();
        for (var id = run.x; id < run.y; id++) {
            let key = key(id);
            if key >= floor && (key ^ known.x) >> shift < 256u {
                let amount = select(u32(round(weight(key) * scale)), 1u, scale == 0.0);
                if amount > 0u {
                    atomicAdd(&bins[(key >> shift) & 255u], amount);
                }
            }
        }
        workgroupBarrier();
        if thread == 0u {
            var bin = 255u;
            for (; bin > 0u && atomicLoad(&bins[bin]) < known.y; bin--) {
                known.y -= atomicLoad(&bins[bin]);
            }
            search = vec2u(known.x | (bin << shift), known.y);
        }
        known = workgroupUniformLoad(&search);
    }
    return max(known.x, floor);
}

// The token at which the weights from `floor` up reach `wanted`, or the last that has any.
fn passing(floor: u32, wanted: f32) -> u32 {
    var owner = 0u;
    var left = wanted;
    var before = 0.0;
    for (var other = 0u; other < THREADS; other++) {
        if sums[other] > 0.0 && (before < wanted || before == 0.0) {
            owner = other;
            left = wanted - before;
        }
        before += sums[other];
    }
    var found = NONE;
    let owned = run_of(owner);
    for (var id = owned.x; id < owned.y && (left > 0.0 || found == NONE); id++) {
        let key = key(id);
        if key >= floor && weight(key) > 0.0 {
            found = id;
            left -= weight(key);
        }
    }
    return found;
}

fn run_of(thread: u32) -> vec2u {
    return min(vec2u(thread, thread + 1u) * ((draw.tokens + THREADS - 1u) / THREADS), vec2u(draw.tokens));
}

@compute @workgroup_size(THREADS)
fn main(@builtin(local_invocation_index) thread: u32) {
    run = run_of(thread);
    if thread == 0u {
        atomicStore(&best_key, 0u);
        atomicStore(&best_id, NONE);
    }
    var own = vec2u(0u, NONE);
    for (var id = run.x; id < run.y; id++) {
        let key = key(id);
        own = select(own, vec2u(key, id), key > own.x);
    }
    workgroupBarrier();
    atomicMax(&best_key, own.x);
    workgroupBarrier();
    let top = atomicLoad(&best_key);
    if own.x == top {
        atomicMin(&best_id, own.y);
    }
    workgroupBarrier();
    let is_sound = top >= LOWEST && top < (INFINITY | SIGN);
    if draw.temperature == 0.0 {
        if thread == 0u {
            drawn = select(NONE, atomicLoad(&best_id), is_sound);
        }
        return;
    }

    best = number(select(SIGN, top, is_sound));
    var floor = LOWEST;
    if draw.top_k < draw.tokens {
        floor = raised(thread, floor, draw.top_k, 0.0);
    }
    if draw.top_p < 1.0 {
        floor = raised(thread, floor, max(u32(draw.top_p * WHOLE), 1u), WHOLE / max(total(thread, floor), 1.0));
    }
    let sum = total(thread, floor);
    if thread == 0u {
        drawn = select(NONE, passing(floor, sum * draw.place), is_sound);
    }
}
