// Work that takes the device to its limits. Each thread counts its
// iterations, by summing ones from memory or by multiply-adds, and the first 256 report theirs.

const IS_ARITHMETIC = {{ "true" if is_arithmetic else "false" }};
const ITERATIONS = {{ iterations }}u;

@group(0) @binding(2) var<storage, read> input: array<vec4f>;
@group(0) @binding(3) var<storage, read_write> output: array<f32>;

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) index: u32) {
    let one = input[index].x;
    var sums: array<vec4f, 8>;
    {% filter unroll %}
    for (var i = 0u; i < 8u; i++) {
        sums[i] = input[256u * i + index] - 1.0;
    }
    {% endfilter %}
    for (var iteration = 0u; iteration < ITERATIONS; iteration++) {
        {% filter unroll %}
        for (var i = 0u; i < 8u; i++) {
            if IS_ARITHMETIC {
                {% filter unroll %}
                for (var again = 0u; again < 4u; again++) {
                    sums[i] = fma(sums[i], vec4f(one), vec4f(0.25));
                }
                {% endfilter %}
            } else {
                sums[i] += input[((group.x * ITERATIONS + iteration) * 8u + i) * 256u + index];
            }
        }
        {% endfilter %}
    }
    let total = dot(sums[0] + sums[1] + sums[2] + sums[3] + sums[4] + sums[5] + sums[6] + sums[7], vec4f(1.0));
    // A wrong total from any thread shows too.
    if group.x == 0u || total != f32(32u * ITERATIONS) {
        output[index] = total;
    }
}
