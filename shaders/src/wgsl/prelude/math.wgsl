// Activations and weight decoding. Drivers' own `tanh` and `log` overflow, or lose precision near
// zero, so these are built on `exp` alone.

// With fast math, as on Metal, a comparison of floats may assume that there is no NaN. These three test the bits, and
// only the first holds for NaN.
fn is_nan(x: f32) -> bool {
    return (bitcast<u32>(x) & 0x7fffffffu) > 0x7f800000u;
}

// `bound` is 0 or more.
fn exceeds(x: f32, bound: f32) -> bool {
    return bitcast<u32>(x) - bitcast<u32>(bound) - 1u < 0x7f800000u - bitcast<u32>(bound);
}

fn is_under_minus(x: f32, bound: f32) -> bool {
    return bitcast<u32>(x) - bitcast<u32>(bound) - 0x80000001u < 0x7f800000u - bitcast<u32>(bound);
}

fn identity(x: f32) -> f32 {
    return x;
}

fn relu(x: f32) -> f32 {
    return select(x, 0.0, is_under_minus(x, 0.0));
}

// Unlike `min`, it passes NaN on.
fn bounded_exp(x: f32) -> f32 {
    return exp(select(x, 80.0, exceeds(x, 80.0)));
}

fn stable_tanh(x: f32) -> f32 {
    let s = x * x;
    let near_zero = x + x * s * (-1.0 / 3.0 + s * (2.0 / 15.0 + s * (-17.0 / 315.0 + s * 62.0 / 2835.0)));
    return select(1.0 - 2.0 / (bounded_exp(2.0 * x) + 1.0), near_zero, s < 0.0625);
}

// It is 0 past the bound, or a huge factor of it would show through.
fn sigmoid(x: f32) -> f32 {
    return select(1.0 / (1.0 + bounded_exp(-x)), 0.0, is_under_minus(x, 80.0));
}

fn silu(x: f32) -> f32 {
    return x * sigmoid(x);
}

// With t = tanh(x / 2), exp(x) - 1 = 2t / (1 - t), which stays precise near zero.
fn elu(x: f32) -> f32 {
    let t = stable_tanh(-0.5 * abs(x));
    return select(x, 2.0 * t / (1.0 - t), is_under_minus(x, 0.0));
}

// The normal tail is formula 7.1.26 of Abramowitz and Stegun, within 1e-7.
fn gelu(x: f32) -> f32 {
    let z = abs(x) * 0.70710678;
    let t = 1.0 / (1.0 + 0.3275911 * z);
    let series = 0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429)));
    let tail = 0.5 * t * series * exp(-z * z);
    return x * select(1.0 - tail, tail, x < 0.0);
}

fn gelu_tanh(x: f32) -> f32 {
    return x * sigmoid(1.59576912 * x * (1.0 + 0.044715 * x * x));
}

// Uses ln(1 + e) = 2·atanh(e / (2 + e)), whose series converges fast for e ≤ 1.
fn softplus(x: f32) -> f32 {
    let e = exp(-abs(x));
    let r = e / (2.0 + e);
    let s = r * r;
    let high = 1.0 / 7.0 + s * (1.0 / 9.0 + s * (1.0 / 11.0 + s / 13.0));
    return relu(x) + 2.0 * r * (1.0 + s * (1.0 / 3.0 + s * (1.0 / 5.0 + s * high)));
}

// A conversion may round either way, so this counts in the steps that f16 has around `x`.
fn nearest_half(x: f32) -> f32 {
    let step = max(bitcast<u32>(x) & 0x7f800000u, 0x38800000u) - (10u << 23u);
    let rounded = round(x * bitcast<f32>(0x7f000000u - step)) * bitcast<f32>(step);
    return select(rounded, rounded * 3e38, abs(rounded) > 65504.0);
}

// Adds `w` times each element of `x` to a column.
fn plus_outer(sums: mat4x4f, x: vec4f, w: vec4f) -> mat4x4f {
    return mat4x4f(fma(x.xxxx, w, sums[0]), fma(x.yyyy, w, sums[1]), fma(x.zzzz, w, sums[2]), fma(x.wwww, w, sums[3]));
}

// `four[i]` would take a branch for each element.
fn element_of(four: vec4f, i: u32) -> f32 {
    let two = select(four.xy, four.zw, i >= 2u);
    return select(two.x, two.y, i % 2u == 1u);
}

fn widen_f32(words: vec4u) -> vec4f {
    return bitcast<vec4f>(words);
}

fn widen_f16(words: vec2u) -> vec4f {
    return vec4f(unpack2x16float(words.x), unpack2x16float(words.y));
}

fn widen_bf16(words: vec2u) -> vec4f {
    return bitcast<vec4f>(vec4u(words.x << 16u, words.x & 0xffff0000u, words.y << 16u, words.y & 0xffff0000u));
}

fn signed_bytes(bytes: vec4u) -> vec4f {
    return vec4f(bitcast<vec4i>(bytes << vec4u(24u)) >> vec4u(24u));
}

// Four entries of a table of sixteen signed bytes.
fn look_up(table: vec4u, codes: vec4u) -> vec4f {
    let is_odd = (codes & vec4u(4u)) != vec4u();
    let low = select(table.xxxx, table.yyyy, is_odd);
    let high = select(table.zzzz, table.wwww, is_odd);
    return signed_bytes(select(low, high, codes >= vec4u(8u)) >> (codes % 4u * 8u));
}
