// The genomes of the children that `pairing.wgsl` has listed. A workgroup takes one bank of every so-many-th child.
//
// A dispatch sees two pages: the children's, and one of parents. Where a child's parents lie in different pages, its row
// first gets a copy of the mother, and a later dispatch crosses that with the father.
//
// The data has twelve words for each tensor: a `Tensor`, its scale of mutation, whether it is learned, its first gene and its
// layer. A child's choices are those of `inherit` in neurula-runtime.

{% include "variation/heredity" %}
{% include "population/types" %}

// `Crossover` in neurula-runtime.
const BY_GENE = 0u;
const AT_POINT = 1u;
const BY_LAYER = 2u;

struct Settings {
    start: u32,
    tensors: u32,
    slot_words: u32,
    page_slots: u32,
    children_page: u32,
    parents_page: u32,
    is_for_fathers: u32,
    crossover: u32,
    rate: f32,
    points: u32,  // the places at which a genome can be cut
}

@group(0) @binding(0) var<uniform> settings: Settings;
@group(0) @binding(2) var<storage, read> births: Births;
@group(1) @binding(3) var<storage, read> lineages: array<Lineage>;

// Of a number of 64 bits, by a divisor below 2³¹.
fn remainder(number: vec2u, divisor: u32) -> u32 {
    var rest = number.y % divisor;
    for (var bit = 32u; bit > 0u; bit--) {
        rest = (2u * rest + ((number.x >> (bit - 1u)) & 1u)) % divisor;
    }
    return rest;
}

fn make(child: Child, thread: u32) {
    let is_crossed = child.father != ALONE;
    let rows = vec3u(child.row, child.mother, select(child.mother, child.father, is_crossed));
    let pages = rows / settings.page_slots;
    let is_split = pages.y != pages.z;
    let is_second = settings.is_for_fathers != 0u;
    let is_due = select(pages.y == settings.parents_page, is_split && pages.z == settings.parents_page, is_second);
    if pages.x != settings.children_page || !is_due {
        return;
    }
    let starts = rows % settings.page_slots * settings.slot_words;
    var family = Family(starts.x, starts.yz, vec2(settings.parents_page == settings.children_page));
    if is_second {
        family.parents.x = family.child;
        family.is_beside_child.x = true;
    } else if is_split {
        family.parents.y = family.parents.x;
    }

    let key = fork_wide(lineages[child.row].id, lineages[child.row].birth_tick);
    var choices = vec2u();
    var point = 0u;
    if is_crossed && settings.crossover != BY_GENE {
        choices = fork(key, 0u);
    }
    if is_crossed && settings.crossover == AT_POINT {
        point = 1u + remainder(threefry(choices, vec2u()), settings.points);
    }
    let is_copy = is_split && !is_second;
    for (var at = settings.start; at < settings.start + 12u * settings.tensors; at += 12u) {
        let tensor = tensor_at(at);
        let length = tensor.rows * tensor.columns;
        var rule = Rule(key, CUT, length, settings.rate, select(bitcast<f32>(data[at + 8u]), 0.0, is_copy));
        if is_crossed && !is_copy && data[at + 9u] != 0u {
            switch settings.crossover {
                case BY_GENE: { rule.mixing = UNIFORM; }
                case AT_POINT: { rule.amount = point - min(point, data[at + 10u]); }
                case BY_LAYER: { rule.amount = length * (threefry(choices, vec2u(data[at + 11u], 0u)).x & 1u); }
                default: {
                    rule.mixing = BLEND;
                    rule.amount = bitcast<u32>(unit(threefry(choices, vec2u()).x));
                }
            }
        }
        inherit(family, tensor, rule, thread);
    }
}

@compute @workgroup_size(WORKGROUP)
fn main(
    @builtin(workgroup_id) group: vec3u,
    @builtin(num_workgroups) groups: vec3u,
    @builtin(local_invocation_index) thread: u32,
) {
    for (var birth = group.y * groups.x + group.x; birth < births.count; birth += groups.x * groups.y) {
        make(births.children[birth], thread);
    }
}
