// Writes members, or the picks in `list`, into slots of a stage or into rows of a slab. One shader does both, so that a
// checkpoint has the very bits that were played.
//
// A workgroup takes a tile of genes through a chunk of members. Its first threads work out each one's key and parents.

{% include "variation/common" %}

var<workgroup> children: array<Offspring, WORKGROUP>;

// Where a gene of a tensor lies in a slot of the stage.
fn in_slot(block: Block, gene: u32) -> u32 {
    return block.start + gene / block.rows * block.pitch + gene % block.rows;
}

@compute @workgroup_size(WORKGROUP)
fn main(
    @builtin(workgroup_id) group: vec3u,
    @builtin(num_workgroups) groups: vec3u,
    @builtin(local_invocation_index) thread: u32,
) {
    let workgroup = group.y * groups.x + group.x;
    let first = min(workgroup / tiles() * job.chunk, job.members);
    let count = min(job.chunk, job.members - first);
    if thread < count {
        var pick = job.first_member + first + thread;
        if job.has_list == 1u {
            pick = list[pick];
        }
        children[thread] = offspring(pick);
    }
    workgroupBarrier();

    let gene = gene_of(workgroup % tiles(), thread);
    var places = vec2u(gene.place, gene.place + LANES);
    var is_written = vec2(gene.is_in_job);
    if job.is_for_stage == 1u {
        places = vec2u(in_slot(gene.block, gene.number), in_slot(gene.block, gene.number + LANES));
        is_written = gene.exists;
    }
    var normals = vec2f();
    for (var i = 0u; i < count; i++) {
        let child = children[i];
        let before = children[max(i, 1u) - 1u];
        // A mirror image has the noise of the member before it.
        if !child.is_copy && (i == 0u || before.is_copy || any(child.key != before.key)) {
            normals = normals_of(child.key, gene);
        }
        let values = varied(child, gene.place, normals);
        let start = job.output_start + (first + i) * job.output_stride;
        if is_written.x {
            output[start + places.x] = values.x;
        }
        if is_written.y {
            output[start + places.y] = values.y;
        }
    }
}
