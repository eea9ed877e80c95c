// Crossover and mutation of one tensor of one child, by a workgroup. `Birth` in neurula-tensor says how the noise is drawn.
//
// Genes that are sixteen apart share a pair of normal numbers, so a thread takes two words that far apart.

{% include "prelude/noise" %}
{% if wirings %}
{% include "variation/wiring" %}
{% endif %}

const WORKGROUP = 128u;
const CUT = 0u;
const UNIFORM = 1u;
const BLEND = 2u;
const F32 = 0u;
const F16 = 1u;

struct Tensor {
    offset: u32,  // in a slot, in words
    rows: u32,
    columns: u32,
    pitch: u32,
    dtype: u32,
    // A step of the dtype as a share of a power of two, and its smallest step.
    relative_step: f32,
    least_step: f32,
    stream: u32,
}

struct Rule {
    key: vec2u,
    mixing: u32,
    amount: u32,  // the index of a cut, or the bits of a blend's share
    rate: f32,
    scale: f32,
}

// Where three slots start in their pages, in words.
struct Family {
    child: u32,
    parents: vec2u,
    // A page cannot be bound both for reading and for writing, so such a parent is read from `children`.
    is_beside_child: vec2<bool>,
}

@group(0) @binding(1) var<storage, read> data: array<u32>;
@group(1) @binding(0) var<storage, read_write> children: array<u32>;
@group(1) @binding(1) var<storage, read> mothers: array<u32>;
@group(1) @binding(2) var<storage, read> fathers: array<u32>;

fn tensor_at(i: u32) -> Tensor {
    let steps = bitcast<vec2f>(vec2u(data[i + 5u], data[i + 6u]));
    return Tensor(data[i], data[i + 1u], data[i + 2u], data[i + 3u], data[i + 4u], steps.x, steps.y, data[i + 7u]);
}

// The mother's word and the father's.
fn parents_words(family: Family, word: u32) -> vec2u {
    let at = family.parents + word;
    var words: vec2u;
    if family.is_beside_child.x { words.x = children[at.x]; } else { words.x = mothers[at.x]; }
    if family.is_beside_child.y { words.y = children[at.y]; } else { words.y = fathers[at.y]; }
    return words;
}

// The value in this part of each word.
fn widen(tensor: Tensor, words: vec2u, part: u32) -> vec2f {
    if tensor.dtype == F32 {
        return bitcast<vec2f>(words);
    }
    let halves = (words >> vec2u(16u * part)) & vec2u(0xffffu);
    if tensor.dtype == F16 {
        return unpack2x16float(halves.x | (halves.y << 16u));
    }
    return bitcast<vec2f>(halves << vec2u(16u));
}

// Each value, which is exact in the dtype, as this part of a word.
fn narrow(tensor: Tensor, values: vec2f, part: u32) -> vec2u {
    if tensor.dtype == F32 {
        return bitcast<vec2u>(values);
    }
    var halves = bitcast<vec2u>(values) >> vec2u(16u);
    if tensor.dtype == F16 {
        let both = pack2x16float(values);
        halves = vec2u(both & 0xffffu, both >> 16u);
    }
    return halves << vec2u(16u * part);
}

fn gene_at(tensor: Tensor, index: u32) -> u32 {
    if tensor.rows == tensor.pitch {
        return index;
    }
    return index / tensor.pitch * tensor.rows + index % tensor.pitch;
}

// The child's value at an index of the packed tensor. It is exact in the dtype.
fn conceive(tensor: Tensor, rule: Rule, index: u32, gene: u32, parents: vec2f, normals: vec2f) -> f32 {
    var draws = vec2u();
    if rule.mixing == UNIFORM || (rule.scale > 0.0 && rule.rate < 1.0) || tensor.dtype != F32 {
        draws = threefry(rule.key, vec2u(gene, tensor.stream + 1u));
    }
    let mother = parents.x;
    var value = mother;
    if rule.mixing == BLEND {
        value += (parents.y - mother) * bitcast<f32>(rule.amount);
    } else if rule.mixing == UNIFORM {
        value = select(parents.y, mother, (draws.y & 1u) == 0u);
    } else if rule.amount < tensor.rows * tensor.columns {
        value = select(parents.y, mother, index % tensor.pitch * tensor.columns + index / tensor.pitch < rule.amount);
    }
    if rule.scale > 0.0 && unit(draws.x) < rule.rate {
        value += rule.scale * select(normals.y, normals.x, (gene & 16u) == 0u);
    }
    if rule.scale > 0.0 || (tensor.dtype != F32 && rule.mixing == BLEND) {
        // An infinite gene would be inherited for ever. The bits of magnitudes have their order, with NaN on top.
        let largest = select(select(0x7f7f0000u, 0x477fe000u, tensor.dtype == F16), 0x7f7fffffu, tensor.dtype == F32);
        let size = bitcast<u32>(value) & 0x7fffffffu;
        value = select(value, bitcast<f32>(bitcast<u32>(value) - size + largest), size > largest && size <= 0x7f800000u);
    }
    let exponent = bitcast<u32>(value) & 0x7f800000u;
    if tensor.dtype == F32 || exponent == 0x7f800000u || value == mother {
        return value;
    }
    // The step is a power of two, so its inverse is too, and the products are exact.
    let step = max(bitcast<f32>(exponent) * tensor.relative_step, tensor.least_step);
    let steps = value * bitcast<f32>(0x7f000000u - bitcast<u32>(step));
    return (floor(steps) + select(0.0, 1.0, unit(draws.y & 0xffff0000u) < steps - floor(steps))) * step;
}

fn inherit(family: Family, tensor: Tensor, rule: Rule, thread: u32) {
{% if wirings %}
    if tensor.dtype == WIRING {
        inherit_wiring(family, tensor, rule, thread);
        return;
    }
{% endif %}
    // The values in a word, and the words in sixteen values, as powers of two.
    let packing = select(1u, 0u, tensor.dtype == F32);
    let span = 4u - packing;
    let words = (tensor.pitch * tensor.columns) >> packing;
    for (var first = thread + ((thread >> span) << span); first < words; first += 2u * WORKGROUP) {
        let second = first + (1u << span);
        let firsts = parents_words(family, tensor.offset + first);
        let seconds = parents_words(family, tensor.offset + select(first, second, second < words));
        var made = vec2u();
        for (var part = 0u; part <= packing; part++) {
            let index = (first << packing) + part;
            let genes = vec2u(gene_at(tensor, index), gene_at(tensor, index + 16u));
            var normals = vec4f();
            if rule.scale > 0.0 {
                normals = normal_pair(rule.key, vec2u(genes.x & ~16u, tensor.stream)).xyxy;
                // Padding has come between the two.
                if (genes.x ^ genes.y) != 16u {
                    normals = vec4f(normals.xy, normal_pair(rule.key, vec2u(genes.y & ~16u, tensor.stream)));
                }
            }
            made |= narrow(tensor, vec2f(
                conceive(tensor, rule, index, genes.x, widen(tensor, firsts, part), normals.xy),
                conceive(tensor, rule, index + 16u, genes.y, widen(tensor, seconds, part), normals.zw),
            ), part);
        }
        children[family.child + tensor.offset + first] = made.x;
        if second < words {
            children[family.child + tensor.offset + second] = made.y;
        }
    }
}
