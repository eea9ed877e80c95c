// The genomes of children that the host has listed. A workgroup takes one bank of one child.
//
// The data has eight words for each tensor of the bank, then seven for each birth, and then the lists of rules, with three
// words for each tensor. Births share a list where they can.

{% include "variation/heredity" %}

struct Births {
    start: u32,
    tensors: u32,
    count: u32,
    // Whether the mothers, and the fathers, are in the children's page.
    mothers_beside: u32,
    fathers_beside: u32,
}

@group(0) @binding(0) var<uniform> births: Births;

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let first_birth = births.start + 8u * births.tensors;
    let birth = first_birth + 7u * group.x;
    let is_beside = vec2u(births.mothers_beside, births.fathers_beside) != vec2u();
    let family = Family(data[birth], vec2u(data[birth + 1u], data[birth + 2u]), is_beside);
    let key = vec2u(data[birth + 3u], data[birth + 4u]);
    let rate = bitcast<f32>(data[birth + 5u]);
    let rules = first_birth + 7u * births.count + data[birth + 6u];
    for (var number = 0u; number < births.tensors; number++) {
        let at = rules + 3u * number;
        let rule = Rule(key, data[at], data[at + 1u], rate, bitcast<f32>(data[at + 2u]));
        inherit(family, tensor_at(births.start + 8u * number), rule, thread);
    }
}
