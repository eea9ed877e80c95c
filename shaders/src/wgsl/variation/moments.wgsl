// For each gene, the sums of a·x and of b·x² over a chunk of members, as two rows of `output` for each chunk. With a
// list, x is a draw's noise and the list has a and b. Without one, x is a member less the parent `best`, and both are 1.
//
// A workgroup takes a tile of genes through a chunk. In each round, every thread first works out one member's key.

{% include "variation/common" %}

var<workgroup> children: array<Offspring, WORKGROUP>;
var<workgroup> weights: array<vec2f, WORKGROUP>;

@compute @workgroup_size(WORKGROUP)
fn main(
    @builtin(workgroup_id) group: vec3u,
    @builtin(num_workgroups) groups: vec3u,
    @builtin(local_invocation_index) thread: u32,
) {
    let workgroup = group.y * groups.x + group.x;
    let chunk = workgroup / tiles();
    let end = min((chunk + 1u) * job.chunk, job.members);
    let gene = gene_of(workgroup % tiles(), thread);
    var sums = vec2f();
    var squares = vec2f();
    for (var first = chunk * job.chunk; first < end; first += WORKGROUP) {
        let member = first + thread;
        if member < end {
            children[thread] = offspring(member);
            weights[thread] = vec2f(1.0);
            if job.has_list == 1u {
                weights[thread] = bitcast<vec2f>(vec2u(list[2u * member], list[2u * member + 1u]));
            }
        }
        workgroupBarrier();
        for (var i = 0u; i < min(WORKGROUP, end - first); i++) {
            var x = normals_of(children[i].key, gene);
            if job.has_list == 0u {
                x = varied(children[i], gene.place, x) - inherited(job.best, gene.place);
            }
            sums += weights[i].x * x;
            squares += weights[i].y * x * x;
        }
        workgroupBarrier();
    }
    if gene.is_in_job && chunk * job.chunk < end {
        let start = 2u * chunk * job.row_length + gene.place;
        output[start] = sums.x;
        output[start + LANES] = sums.y;
        output[start + job.row_length] = squares.x;
        output[start + job.row_length + LANES] = squares.y;
    }
}
