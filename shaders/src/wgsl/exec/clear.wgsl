// Sets some rows of a matrix to zero. A workgroup takes one row.

@group(0) @binding(0) var<uniform> width: u32;
@group(0) @binding(1) var<storage, read> rows: array<u32>;
@group(0) @binding(3) var<storage, read_write> matrix: array<f32>;

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let start = rows[group.x] * width;
    for (var i = start + thread; i < min(start + width, arrayLength(&matrix)); i += 64u) {
        matrix[i] = 0.0;
    }
}
