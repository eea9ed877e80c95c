// Work that takes the device to its limits. `limits.rs` defines IS_ARITHMETIC and TURNS. Each thread counts its
// turns, by summing ones from memory or by multiply-adds, and the first 256 report theirs.

@group(0) @binding(2) var<storage, read> input: array<vec4f>;
@group(0) @binding(3) var<storage, read_write> output: array<f32>;

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) index: u32) {
    let one = input[index].x;
    var sums: array<vec4f, 8>;
    for (var i = 0u; i < 8u; i++) { // UNROLL
        sums[i] = input[256u * i + index] - 1.0;
    }
    for (var turn = 0u; turn < TURNS; turn++) {
        for (var i = 0u; i < 8u; i++) { // UNROLL
            if IS_ARITHMETIC {
                for (var again = 0u; again < 4u; again++) { // UNROLL
                    sums[i] = fma(sums[i], vec4f(one), vec4f(0.25));
                }
            } else {
                sums[i] += input[((group.x * TURNS + turn) * 8u + i) * 256u + index];
            }
        }
    }
    let total = dot(sums[0] + sums[1] + sums[2] + sums[3] + sums[4] + sums[5] + sums[6] + sums[7], vec4f(1.0));
    // A wrong total from any thread shows too.
    if group.x == 0u || total != f32(32u * TURNS) {
        output[index] = total;
    }
}
