// The structural mutations of `wiring.wgsl`, by one thread. A link's second word orders it, but for the bit ENABLED.

const LINK_TRIES = 8u;

fn link_at(number: u32) -> vec2u {
    let at = child_start + layer.links + 2u * number;
    return vec2u(children[at], children[at + 1u]);
}

fn put_link(number: u32, link: vec2u) {
    let at = child_start + layer.links + 2u * number;
    children[at] = link.x;
    children[at + 1u] = link.y;
}

fn node_word(place: u32, word: u32) -> u32 {
    return child_start + 4u + 4u * place + word;
}

fn id_at(place: u32) -> u32 {
    return children[child_start + layer.ids + place];
}

// The bias, the response, the functions and the id.
fn node_at(place: u32) -> vec4u {
    return vec4u(children[node_word(place, 0u)], children[node_word(place, 1u)], children[node_word(place, 2u)], id_at(place));
}

fn put_node(place: u32, node: vec4u) {
    children[node_word(place, 0u)] = node.x;
    children[node_word(place, 1u)] = node.y;
    children[node_word(place, 2u)] = node.z;
    children[child_start + layer.ids + place] = node.w;
}

// The first link that does not come before these `ends`.
fn link_place(ends: u32) -> u32 {
    var left = vec2u(0u, link_count);
    while left.x < left.y {
        let middle = (left.x + left.y) / 2u;
        left = select(vec2u(left.x, middle), vec2u(middle + 1u, left.y), (link_at(middle).y & ~ENABLED) < ends);
    }
    return left.x;
}

fn insert_link(weight: u32, ends: u32) -> u32 {
    let place = link_place(ends);
    for (var number = link_count; number > place; number--) {
        put_link(number, link_at(number - 1u));
    }
    put_link(place, vec2u(weight, ends | ENABLED));
    link_count++;
    return place;
}

fn remove_link(place: u32) {
    link_count--;
    for (var number = place; number < link_count; number++) {
        put_link(number, link_at(number + 1u));
    }
}

// What to add to `ends` when the nodes from `place` on move up by one.
fn moved_up(ends: u32, place: u32) -> u32 {
    return u32((ends & SOURCE) >= layer.inputs + place) + (u32((ends >> 16u) >= place) << 16u);
}

fn remove_node(place: u32) {
    node_count--;
    for (var next = place; next < node_count; next++) {
        put_node(next, node_at(next + 1u));
    }
    var kept = 0u;
    for (var number = 0u; number < link_count; number++) {
        let link = link_at(number);
        if (link.y & SOURCE) != layer.inputs + place && (link.y >> 16u) != place {
            put_link(kept, vec2u(link.x, link.y - moved_up(link.y, place)));
            kept++;
        }
    }
    link_count = kept;
}

fn skip(reason: u32) {
    children[child_start + reason] = min(children[child_start + reason] + 1u, IDS - 1u);
}

fn add_node(pick: u32) {
    var split = NONE;
    for (var step = 0u; step < link_count && split == NONE; step++) {
        let number = (pick % link_count + step) % link_count;
        split = select(NONE, number, (link_at(number).y & ENABLED) != 0u);
    }
    if split == NONE {
        return;
    }
    if node_count == layer.max_nodes || link_count + 2u > layer.max_links {
        skip(FULL);
        return;
    }
    let old = link_at(split) & vec2u(NONE, ~ENABLED);
    put_link(split, old);
    var ids = vec2u(~(old.y & SOURCE), id_at(old.y >> 16u));
    if (old.y & SOURCE) >= layer.inputs {
        ids.x = id_at((old.y & SOURCE) - layer.inputs);
    }
    // The first free id from the hash on, and its place.
    var id = layer.outputs + threefry(vec2u(), ids).x % (IDS - layer.outputs);
    var place = layer.outputs;
    while place < node_count && id_at(place) <= id {
        id += u32(id_at(place) == id);
        place = select(place + 1u, layer.outputs, id == IDS);
        id = select(id, layer.outputs, id == IDS);
    }
    for (var next = node_count; next > place; next--) {
        put_node(next, node_at(next - 1u));
    }
    put_node(place, vec4u(0u, bitcast<u32>(1.0), layer.activations[0] | (layer.aggregation << 8u), id));
    node_count++;
    for (var number = 0u; number < link_count; number++) {
        let link = link_at(number);
        put_link(number, vec2u(link.x, link.y + moved_up(link.y, place)));
    }
    let ends = old.y + moved_up(old.y, place);
    _ = insert_link(bitcast<u32>(1.0), (ends & SOURCE) | (place << 16u));
    _ = insert_link(old.x, (ends & 0xffff0000u) | (layer.inputs + place));
}

// `first` is the counter of its first choice.
fn add_link(key: vec2u, first: vec2u) {
    var ends = NONE;
    for (var number = 1u; number <= LINK_TRIES && ends == NONE; number++) {
        let drawn = threefry(key, first + vec2u(number, 0u)) % vec2u(node_count, layer.inputs + node_count);
        let tried = drawn.y | (drawn.x << 16u);
        let place = link_place(tried);
        let is_new = place == link_count || (link_at(place).y & ~ENABLED) != tried;
        ends = select(NONE, tried, is_new && (layer.is_recurrent || drawn.y != layer.inputs + drawn.x));
    }
    if ends == NONE {
        return;
    }
    if link_count == layer.max_links {
        skip(FULL);
        return;
    }
    let weight = 2.0 * unit(threefry(key, first + vec2u(LINK_TRIES + 1u, 0u)).x) - 1.0;
    let place = insert_link(bitcast<u32>(weight), ends);
    if !sort_nodes() {
        remove_link(place);
        skip(CYCLES);
    }
}

// Gives each node the range of its links, and in a feed-forward wiring finds an order for the nodes, by a search in depth.
// Returns whether there is one.
fn sort_nodes() -> bool {
    var end = 0u;
    for (var place = 0u; place < node_count; place++) {
        let first = end;
        while end < link_count && (link_at(end).y >> 16u) == place {
            end++;
        }
        children[node_word(place, 3u)] = first | (end << 16u);
        cursors[place] = 0u;
    }
    var depth = 0u;
    var root = 0u;
    var sorted = select(0u, node_count, layer.is_recurrent);
    while sorted < node_count {
        var next = root;
        if depth == 0u {
            root++;
        } else {
            let place = waiting[depth - 1u];
            let number = cursors[place] - 1u;
            if number == children[node_word(place, 3u)] >> 16u {
                children[node_word(sorted, 2u)] = (children[node_word(sorted, 2u)] & 0xffffu) | (place << 16u);
                cursors[place] = NONE;
                sorted++;
                depth--;
                continue;
            }
            cursors[place]++;
            let source = link_at(number).y & SOURCE;
            if source < layer.inputs {
                continue;
            }
            next = source - layer.inputs;
        }
        if cursors[next] == 0u {
            cursors[next] = (children[node_word(next, 3u)] & 0xffffu) + 1u;
            waiting[depth] = next;
            depth++;
        } else if cursors[next] != NONE {
            return false;
        }
    }
    return true;
}

fn change_activation(place: u32, draw: u32) {
    let functions = children[node_word(place, 2u)];
    var present = 0u;
    for (var number = 0u; number < layer.activation_count; number++) {
        present = select(present, number, layer.activations[number] == (functions & 0xffu));
    }
    let chosen = (present + 1u + draw % (layer.activation_count - 1u)) % layer.activation_count;
    children[node_word(place, 2u)] = (functions & 0xffffff00u) | layer.activations[chosen];
}

fn restructure(key: vec2u, stream: u32) {
    var has_moved = false;
    for (var mutation = 0u; mutation < 6u; mutation++) {
        let first = vec2u(0x80000000u + 16u * mutation, stream);
        let draws = threefry(key, first);
        if unit(draws.x) >= layer.chances[mutation] {
            continue;
        }
        has_moved = has_moved || mutation < 4u;
        let link = draws.y % max(link_count, 1u);
        if mutation == 0u && node_count > layer.outputs {
            remove_node(layer.outputs + draws.y % (node_count - layer.outputs));
        } else if mutation == 1u && link_count > 0u {
            remove_link(link);
        } else if mutation == 2u {
            add_node(draws.y);
        } else if mutation == 3u {
            add_link(key, first);
        } else if mutation == 4u && link_count > 0u {
            put_link(link, link_at(link) ^ vec2u(0u, ENABLED));
        } else if mutation == 5u && layer.activation_count > 1u {
            change_activation(draws.y % node_count, threefry(key, first + vec2u(1u, 0u)).x);
        }
    }
    if has_moved {
        _ = sort_nodes();
        children[child_start] = node_count;
        children[child_start + 1u] = link_count;
    }
}
