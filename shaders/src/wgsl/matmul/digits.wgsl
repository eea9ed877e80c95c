// Writes a row in base 256, so that quantised products can multiply four integers in one instruction.
//
// Each sixteen numbers become multiples of 2⁻²² of their largest, which is as fine as `f32` would sum them. A word of
// `digits` holds one signed digit of four numbers: first all the lowest digits, then the middle and the highest ones.

const WORDS = $DEPTH / 4u;
var<workgroup> digits: array<u32, 3u * WORDS>;
// For each sixteen numbers, what 1 stands for, and their sum.
var<workgroup> sixteens: array<vec2f, WORDS / 4u>;

fn $run(at: At, lane: u32, block: u32) {
    const LARGEST = 4.1e6;
    // Adding this leaves 0x408080 plus the nearest integer in the lowest three bytes.
    const MAGIC = f32(0xc08080);
    var values: array<vec4f, {{ repeats }}u>;
    {% filter unroll %}
    for (var iteration = 0u; iteration < {{ repeats }}u; iteration++) {
        let k = 4u * min(iteration * $LANES + lane, WORDS - 1u);
        values[iteration] = vec4f($input0(at, k), $input0(at, k + 1u), $input0(at, k + 2u), $input0(at, k + 3u));
    }
    {% endfilter %}
    {% filter unroll %}
    for (var iteration = 0u; iteration < {{ repeats }}u; iteration++) {
        let x = values[iteration];
        let sizes = max(abs(x.xy), abs(x.zw));
        let largest = max(team_max(max(sizes.x, sizes.y), lane % 4u, 4u), 1e-30);
        let total = team_sum(vec4f(x.x + x.y + x.z + x.w), lane % 4u, 4u, 1u).x;
        let integers = (bitcast<vec4u>(fma(x, vec4f(LARGEST / largest), vec4f(MAGIC))) - 0x400000u) ^ vec4u(0x8080u);
        let word = iteration * $LANES + lane;
        if iteration < WORDS / $LANES || word < WORDS {
            digits[word] = pack4xU8(integers);
            digits[WORDS + word] = pack4xU8(integers >> vec4u(8u));
            digits[2u * WORDS + word] = pack4xU8(integers >> vec4u(16u));
            if lane % 4u == 0u {
                // Digits cannot hold a NaN or an infinity, so their scale passes it on.
                let is_finite = (bitcast<u32>(total) & 0x7f800000u) != 0x7f800000u;
                sixteens[word / 4u] = vec2f(nan_unless(is_finite, largest * (1.0 / LARGEST)), total);
            }
        }
    }
    {% endfilter %}
}

// The products of four rows of sixteen signed bytes with one digit of the numbers from 16·iteration on.
fn times_digit(bytes: array<vec4u, 4>, iteration: u32, place: u32) -> vec4i {
    var sums = vec4i();
    {% filter unroll %}
    for (var i = 0u; i < 4u; i++) {
        let x = digits[place * WORDS + 4u * iteration + i];
        sums += vec4i(dot4I8Packed(bytes[i].x, x), dot4I8Packed(bytes[i].y, x), dot4I8Packed(bytes[i].z, x), dot4I8Packed(bytes[i].w, x));
    }
    {% endfilter %}
    return sums;
}

// The same with the numbers themselves.
fn times_digits(bytes: array<vec4u, 4>, iteration: u32) -> vec4f {
    let lower = times_digit(bytes, iteration, 1u) * 256 + times_digit(bytes, iteration, 0u);
    return fma(vec4f(times_digit(bytes, iteration, 2u)), vec4f(65536.0), vec4f(lower)) * sixteens[iteration].x;
}
