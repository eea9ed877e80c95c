// Crossover and mutation within the pool. A workgroup takes one parameter of one child, and a thread
// every 128th word of it. `Birth` in neurula-tensor says how the noise is drawn.

{% include "prelude/noise" %}

const CUT = 0u;
const UNIFORM = 1u;
const F32 = 0u;
const F16 = 1u;

struct Job {
    // Where the parameter starts in each one's page, in words.
    child: u32,
    mother: u32,
    father: u32,
    rows: u32,
    columns: u32,
    pitch: u32,
    dtype: u32,
    // A step of the dtype as a share of a power of two, and its smallest step.
    relative_step: f32,
    least_step: f32,
    key_low: u32,
    key_high: u32,
    stream: u32,
    mixing: u32,
    // The index of a cut, or the bits of a blend's share.
    amount: u32,
    rate: f32,
    scale: f32,
}

@group(0) @binding(0) var<uniform> first_job: u32;
@group(0) @binding(1) var<storage, read> jobs: array<Job>;
@group(0) @binding(3) var<storage, read_write> mothers: array<u32>;
@group(0) @binding(4) var<storage, read_write> fathers: array<u32>;
@group(1) @binding(0) var<storage, read_write> children: array<u32>;

// The child's value at an index of the packed parameter. It is exact in the dtype.
fn conceive(job: Job, index: u32, mother: f32, father: f32) -> f32 {
    let row = index % job.pitch;
    let column = index / job.pitch;
    let key = vec2u(job.key_low, job.key_high);
    let gene = column * job.rows + row;
    let draws = threefry(key, vec2u(gene, job.stream + 1u));

    var value = mother + (father - mother) * bitcast<f32>(job.amount);
    if job.mixing == CUT {
        value = select(father, mother, row * job.columns + column < job.amount);
    } else if job.mixing == UNIFORM {
        value = select(father, mother, (draws.y & 1u) == 0u);
    }
    if job.scale > 0.0 && unit(draws.x) < job.rate {
        let normals = normal_pair(key, vec2u(gene & ~16u, job.stream));
        value += job.scale * select(normals.y, normals.x, (gene & 16u) == 0u);
    }
    if job.scale > 0.0 || (job.dtype != F32 && job.mixing > UNIFORM) {
        // An infinite gene would be inherited for ever. The bits of magnitudes have their order, with NaN on top.
        let largest = select(select(0x7f7f0000u, 0x477fe000u, job.dtype == F16), 0x7f7fffffu, job.dtype == F32);
        let size = bitcast<u32>(value) & 0x7fffffffu;
        value = select(value, bitcast<f32>(bitcast<u32>(value) - size + largest), size > largest && size <= 0x7f800000u);
    }
    let exponent = bitcast<u32>(value) & 0x7f800000u;
    if job.dtype == F32 || exponent == 0x7f800000u || value == mother {
        return value;
    }
    // The step is a power of two, so its inverse is too, and the products are exact.
    let step = max(bitcast<f32>(exponent) * job.relative_step, job.least_step);
    let steps = value * bitcast<f32>(0x7f000000u - bitcast<u32>(step));
    return (floor(steps) + select(0.0, 1.0, unit(draws.y & 0xffff0000u) < steps - floor(steps))) * step;
}

fn widen(job: Job, word: u32) -> vec2f {
    if job.dtype == F16 {
        return unpack2x16float(word);
    }
    return bitcast<vec2f>(vec2u(word << 16u, word & 0xffff0000u));
}

@compute @workgroup_size(128)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let job = jobs[first_job + group.x];
    let words = job.pitch * job.columns / select(2u, 1u, job.dtype == F32);
    for (var word = thread; word < words; word += 128u) {
        let mother = mothers[job.mother + word];
        let father = fathers[job.father + word];
        if job.dtype == F32 {
            children[job.child + word] = bitcast<u32>(conceive(job, word, bitcast<f32>(mother), bitcast<f32>(father)));
            continue;
        }
        let m = widen(job, mother);
        let f = widen(job, father);
        let pair = vec2f(conceive(job, 2u * word, m.x, f.x), conceive(job, 2u * word + 1u, m.y, f.y));
        let halves = bitcast<vec2u>(pair) >> vec2u(16u);
        children[job.child + word] = select(halves.x | (halves.y << 16u), pack2x16float(pair), job.dtype == F16);
    }
}
