// The weighted sum of a chunk of draws' perturbations, for a band of rows of one tensor. Each chunk has a row of
// `output`, in which the band lies row-major from `output_start` on.
//
// A thread takes four rows by four columns, so that eight hashes serve sixteen sums. In each round, every thread first
// works out one draw's stream.

{% include "variation/common" %}

var<workgroup> streams: array<vec2u, WORKGROUP>;
var<workgroup> weights: array<f32, WORKGROUP>;

// What one draw adds to four columns of four rows.
fn terms(stream: vec2u, row: u32, column: u32) -> mat4x4f {
    if job.is_matrix == 0u {
        let first = column * job.rows + row;
        return mat4x4f(
            four_noises(stream, first),
            four_noises(stream, first + job.rows),
            four_noises(stream, first + 2u * job.rows),
            four_noises(stream, first + 3u * job.rows),
        );
    }
    var sums = mat4x4f();
    for (var term = 0u; term < job.rank; term++) {
        let first = term * (job.rows + job.columns);
        let a = four_noises(stream, first + row);
        let b = four_noises(stream, first + job.rows + column);
        sums += mat4x4f(b.x * a, b.y * a, b.z * a, b.w * a);
    }
    return sums;
}

@compute @workgroup_size(WORKGROUP)
fn main(
    @builtin(workgroup_id) group: vec3u,
    @builtin(num_workgroups) groups: vec3u,
    @builtin(local_invocation_index) thread: u32,
) {
    let across = (job.columns + 3u) / 4u;
    let workgroups_per_chunk = (across * ((job.band_rows + 3u) / 4u) + WORKGROUP - 1u) / WORKGROUP;
    let workgroup = group.y * groups.x + group.x;
    let chunk = workgroup / workgroups_per_chunk;
    let square = workgroup % workgroups_per_chunk * WORKGROUP + thread;
    let row = square / across * 4u;
    let column = square % across * 4u;
    let end = min((chunk + 1u) * job.chunk, job.members);
    var sums = mat4x4f();
    for (var first = chunk * job.chunk; first < end; first += WORKGROUP) {
        if first + thread < end {
            streams[thread] = tensor_stream(perturbation_key(first + thread), job.tensor);
            weights[thread] = bitcast<f32>(list[2u * (first + thread)]);
        }
        workgroupBarrier();
        for (var i = 0u; i < select(0u, min(WORKGROUP, end - first), row < job.band_rows); i++) {
            sums += weights[i] * terms(streams[i], job.first_row + row, column);
        }
        workgroupBarrier();
    }
    let factor = select(1.0, inverseSqrt(f32(job.rank)), job.is_matrix == 1u);
    for (var i = 0u; i < 16u; i++) {
        let at = vec2u(row + i / 4u, column + i % 4u);
        if at.x < job.band_rows && at.y < job.columns && chunk * job.chunk < end {
            output[chunk * job.output_stride + job.output_start + at.x * job.columns + at.y] = factor * sums[i % 4u][i / 4u];
        }
    }
}
