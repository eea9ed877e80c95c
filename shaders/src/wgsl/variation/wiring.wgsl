// A child's wiring, with the choices of `wiring/variation.rs` in neurula-tensor. `storage/wirings.rs` gives its words.
//
// The whole workgroup copies, crosses and mutates its genes. One thread then makes the structural mutations in place.

const WIRING = 3u;
const ENABLED = 0x8000u;
const SOURCE = 0x7fffu;
const NONE = 0xffffffffu;
const IDS = 0x1000000u;
const FULL = 2u;
const CYCLES = 3u;

// `WiringRules`, with the words at which a wiring's links and ids start.
struct Layer {
    inputs: u32,
    outputs: u32,
    is_recurrent: bool,
    max_nodes: u32,
    max_links: u32,
    links: u32,
    ids: u32,
    chances: array<f32, 6>,
    activation_count: u32,
    activations: array<u32, 18>,
    aggregation: u32,
}

var<private> layer: Layer;
// Where the child's wiring starts in `children`, and its nodes and links.
var<private> child_start: u32;
var<private> node_count: u32;
var<private> link_count: u32;
// For `sort_nodes`: the nodes that wait for their sources, and for each node one more than its next link, or 0 or NONE.
var<workgroup> waiting: array<u32, {{ most_nodes }}u>;
var<workgroup> cursors: array<u32, {{ most_nodes }}u>;

fn choose_layer(stream: u32) {
    switch stream {
    {% for stream, fields in wirings %}
        case {{ stream }}u: { layer = Layer({{ fields }}); }
    {% endfor %}
        default: {}
    }
}

// A word of the mother's wiring if `parent` is 0, and otherwise of the father's.
fn parent_word(family: Family, parent: u32, word: u32) -> u32 {
    let at = family.parents[parent] + word;
    if family.is_beside_child[parent] {
        return children[at];
    }
    if parent == 0u {
        return mothers[at];
    }
    return fathers[at];
}

// Among the father's words `start + stride·i`, which ascend under `mask`, the `i` from `range.x` to `range.y` that has `wanted`.
fn search_father(family: Family, start: u32, stride: u32, range: vec2u, mask: u32, wanted: u32) -> u32 {
    var left = range;
    while left.x < left.y {
        let middle = (left.x + left.y) / 2u;
        let found = parent_word(family, 1u, start + stride * middle) & mask;
        if found == wanted {
            return middle;
        }
        left = select(vec2u(left.x, middle), vec2u(middle + 1u, left.y), found < wanted);
    }
    return NONE;
}

// The father's place of the mother's node.
fn fathers_node(family: Family, place: u32) -> u32 {
    let id = parent_word(family, 0u, layer.ids + place);
    return search_father(family, layer.ids, 1u, vec2u(0u, parent_word(family, 1u, 0u)), NONE, id);
}

fn fathers_link(family: Family, ends: u32) -> u32 {
    let node = fathers_node(family, ends >> 16u);
    var source = ends & SOURCE;
    if source >= layer.inputs {
        source = min(fathers_node(family, source - layer.inputs), SOURCE) + layer.inputs;
    }
    if node == NONE {
        return NONE;
    }
    let links = parent_word(family, 1u, 7u + 4u * node);
    return search_father(family, layer.links + 1u, 2u, vec2u(links & 0xffffu, links >> 16u), SOURCE, source);
}

fn finite(value: f32) -> u32 {
    let bits = bitcast<u32>(value);
    return (bits & 0x80000000u) | min(bits & 0x7fffffffu, 0x7f7fffffu);
}

fn between(hers: u32, his: u32, share: u32) -> u32 {
    let along = bitcast<f32>(share);
    return select(finite((1.0 - along) * bitcast<f32>(hers) + along * bitcast<f32>(his)), hers, hers == his);
}

fn mutated(value: u32, tensor: Tensor, rule: Rule, gene: u32, chance: u32) -> u32 {
    if rule.scale > 0.0 && unit(chance) < rule.rate {
        return finite(bitcast<f32>(value) + rule.scale * normal_pair(rule.key, vec2u(gene, tensor.stream)).x);
    }
    return value;
}

fn inherit_wiring(slots: Family, tensor: Tensor, rule: Rule, thread: u32) {
    choose_layer(tensor.stream);
    let family = Family(slots.child + tensor.offset, slots.parents + tensor.offset, slots.is_beside_child);
    let base = u32(rule.mixing == CUT && rule.amount == 0u);
    let is_crossed = rule.mixing != CUT || (rule.amount > 0u && rule.amount < tensor.rows * tensor.columns);
    child_start = family.child;
    node_count = parent_word(family, base, 0u);
    link_count = parent_word(family, base, 1u);
    if thread < 4u {
        children[child_start + thread] = parent_word(family, base, thread);
    }
    for (var place = thread; place < node_count; place += WORKGROUP) {
        let at = 4u + 4u * place;
        let draws = threefry(rule.key, vec2u(place, tensor.stream + 1u));
        var node = vec3u(parent_word(family, base, at), parent_word(family, base, at + 1u), parent_word(family, base, at + 2u));
        var other = NONE;
        if is_crossed {
            other = fathers_node(family, place);
        }
        if other != NONE {
            let there = 4u + 4u * other;
            let his = vec3u(parent_word(family, 1u, there), parent_word(family, 1u, there + 1u), parent_word(family, 1u, there + 2u));
            if rule.mixing == BLEND {
                node = vec3u(between(node.x, his.x, rule.amount), between(node.y, his.y, rule.amount), node.z);
            } else if (draws.y & 1u) == 1u {
                node = vec3u(his.xy, (node.z & 0xffff0000u) | (his.z & 0xffffu));
            }
        }
        children[child_start + at] = mutated(node.x, tensor, rule, place, draws.x);
        children[child_start + at + 1u] = node.y;
        children[child_start + at + 2u] = node.z;
        children[child_start + at + 3u] = parent_word(family, base, at + 3u);
        children[child_start + layer.ids + place] = parent_word(family, base, layer.ids + place);
    }
    for (var number = thread; number < link_count; number += WORKGROUP) {
        let at = layer.links + 2u * number;
        let draws = threefry(rule.key, vec2u(node_count + number, tensor.stream + 1u));
        var link = vec2u(parent_word(family, base, at), parent_word(family, base, at + 1u));
        var other = NONE;
        if is_crossed {
            other = fathers_link(family, link.y);
        }
        if other != NONE {
            let there = layer.links + 2u * other;
            let his = vec2u(parent_word(family, 1u, there), parent_word(family, 1u, there + 1u));
            if rule.mixing == BLEND {
                link.x = between(link.x, his.x, rule.amount);
            } else if (draws.y & 1u) == 1u {
                link = vec2u(his.x, (link.y & ~ENABLED) | (his.y & ENABLED));
            }
        }
        put_link(number, vec2u(mutated(link.x, tensor, rule, node_count + number, draws.x), link.y));
    }
    storageBarrier();
    if thread == 0u && rule.scale > 0.0 {
        restructure(rule.key, tensor.stream + 1u);
    }
}

{% include "variation/rewiring" %}
