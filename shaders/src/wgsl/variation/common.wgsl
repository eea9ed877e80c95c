// What the shaders of a gene pool share. `Variation` in neurula-tensor says how members are made, and `job.rs` what
// each field of `Job` means.

{% include "prelude/noise" %}
{% include "prelude/stream" %}

const WORKGROUP = 128u;
// A block has 32 genes, and a thread makes the two of them that share a Box-Muller pair.
const LANES = 16u;
const BLOCKS_PER_WORKGROUP = WORKGROUP / LANES;
// The bit of a pick that names a parent.
const PARENT = 0x80000000u;

struct Job {
    key: vec2u,
    scale: f32,
    line: f32,
    is_mirrored: u32,
    has_scales: u32,
    copies: u32,
    parents: u32,
    rank: u32,
    first_member: u32,
    members: u32,
    chunk: u32,
    has_list: u32,
    first_block: u32,
    blocks: u32,
    slab_start: u32,
    row_length: u32,
    best: u32,
    is_for_stage: u32,
    output_start: u32,
    output_stride: u32,
    tensor: u32,
    is_matrix: u32,
    rows: u32,
    columns: u32,
    first_row: u32,
    band_rows: u32,
}

struct Block {
    stream: u32,
    first_gene: u32,
    // Of the whole tensor.
    genes: u32,
    rows: u32,
    // Where the tensor starts in a slot of the stage, and the numbers from one of its columns to the next there.
    start: u32,
    pitch: u32,
}

struct Offspring {
    key: vec2u,
    mother: u32,
    father: u32,
    along: f32,
    scale: f32,
    is_copy: bool,
}

@group(0) @binding(0) var<uniform> job: Job;
@group(0) @binding(1) var<storage, read> blocks: array<Block>;
@group(0) @binding(2) var<storage, read> input: array<f32>;
@group(0) @binding(3) var<storage, read_write> output: array<f32>;
// Picks, or the bits of two weights for each draw.
@group(1) @binding(1) var<storage, read> list: array<u32>;

fn offspring(pick: u32) -> Offspring {
    let member = pick & ~PARENT;
    if member != pick || member < job.copies {
        return Offspring(vec2u(), member, member, 0.0, 0.0, true);
    }
    let key = fork(job.key, member >> job.is_mirrored);
    var child = Offspring(key, 0u, 0u, 0.0, select(job.scale, -job.scale, (member & job.is_mirrored) == 1u), false);
    if job.parents > 1u {
        let chosen = threefry(key, vec2u(0xffffffffu)) % job.parents;
        child.mother = chosen.x;
        child.father = chosen.y;
    }
    if job.line > 0.0 {
        child.along = job.line * normal_pair(key, vec2u(0xfffffffeu, 0xffffffffu)).x;
    }
    return child;
}

// A thread's two genes of a parent. `place` is that of the first in a row of the slab.
fn inherited(parent: u32, place: u32) -> vec2f {
    let start = parent * job.row_length + place;
    return vec2f(input[start], input[start + LANES]);
}

// The same two of a child, whose noise is `normals`.
fn varied(child: Offspring, place: u32, normals: vec2f) -> vec2f {
    var base = inherited(child.mother, place);
    if child.is_copy {
        return base;
    }
    if child.along != 0.0 {
        base = fma(inherited(child.father, place) - base, vec2f(child.along), base);
    }
    var step = normals;
    if job.has_scales == 1u {
        step *= inherited(1u, place);
    }
    return fma(step, vec2f(child.scale), base);
}

// The first of a thread's two genes.
struct Gene {
    block: Block,
    // In its tensor, and in a row of the slab.
    number: u32,
    place: u32,
    // Whether each of the two is a gene, and not padding or past the job's last block.
    exists: vec2<bool>,
    is_in_job: bool,
}

// The gene of `thread` in the job's `tile`, which is a run of BLOCKS_PER_WORKGROUP blocks.
fn gene_of(tile: u32, thread: u32) -> Gene {
    let wanted = tile * BLOCKS_PER_WORKGROUP + thread / LANES;
    let index = job.first_block + min(wanted, job.blocks - 1u);
    let block = blocks[index];
    let number = block.first_gene + thread % LANES;
    let place = (index - job.slab_start) * 2u * LANES + thread % LANES;
    let is_in_job = wanted < job.blocks;
    let exists = vec2u(number, number + LANES) < vec2u(select(0u, block.genes, is_in_job));
    return Gene(block, number, place, exists, is_in_job);
}

fn normals_of(key: vec2u, gene: Gene) -> vec2f {
    return select(vec2f(), normal_pair(key, vec2u(gene.number, gene.block.stream)), gene.exists);
}

fn tiles() -> u32 {
    return (job.blocks + BLOCKS_PER_WORKGROUP - 1u) / BLOCKS_PER_WORKGROUP;
}

// The key of a draw's perturbation.
fn perturbation_key(draw: u32) -> vec2u {
    return threefry(fork(job.key, draw), vec2u()) >> vec2u(8u);
}
