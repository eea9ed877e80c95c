// Reads a quantised matrix. `matrix` is the parameter's place in its step, and ends each name.
//
// Sixteen rows make a panel, whose blocks are interleaved word by word. An element of `weights` is thus the
// same word of four neighbouring rows, and all the arithmetic here is for those four at once. `blocks.rs`
// defines the constants, and from the format's description:
//   $codes(block, i)      the codes of elements i to i + 3, one in each byte
//   $level(codes)         what the lowest byte stands for
//   $line(block, group)   the scale and the offset of a group of elements
// Unless the format has a table, a code's level is (code ^ $FLIP) - $ZERO.

// The first word of the block that holds a column of rows 4·group to 4·group + 3.
fn $block{{ matrix }}(at: At, group: u32, column: u32) -> vec2u {
    return vec2u($start{{ matrix }}(at) + (group / 4u * $ACROSS{{ matrix }} + column / $LENGTH{{ matrix }}) * $SIZE{{ matrix }}, group % 4u);
}

// The word with a byte of the block, shifted so that a bit of that byte is lowest.
fn $lowered{{ matrix }}(block: vec2u, byte: u32, bit: u32) -> vec4u {
    let place = byte - $LEAD{{ matrix }};
    return weights{{ binding }}[block.x + place / 4u * 4u + block.y] >> vec4u(place % 4u * 8u + bit);
}

// The same for the number at `i` of a plane.
fn $plane{{ matrix }}(block: vec2u, start: u32, bits: u32, span: u32, i: u32) -> vec4u {
    return $lowered{{ matrix }}(block, start + i / span * bits / 8u * span + i % span, i / span * bits % 8u);
}

fn $six{{ matrix }}(block: vec2u, second: u32, i: u32) -> vec4u {
    let above = $lowered{{ matrix }}(block, 4u + 4u * second + i % 4u, 0u);
    let below = $lowered{{ matrix }}(block, 12u + i % 4u, 4u * second) & vec4u(15u);
    return select(below | ((above >> vec4u(2u)) & vec4u(48u)), above & vec4u(63u), i < 4u);
}

fn $half{{ matrix }}(block: vec2u, byte: u32) -> vec4f {
    if $SIZE{{ matrix }} % 4u == 0u {
        let words = $lowered{{ matrix }}(block, byte, 0u) & vec4u(0xffffu);
        return widen_f16(words.xz | (words.yw << vec2u(16u)));
    }
    let scales = weights{{ binding }}[block.x + $SIZE{{ matrix }} / 4u * 4u + block.y / 2u];
    return widen_f16(select(scales.xy, scales.zw, block.y % 2u == 1u));
}

fn $parameter{{ matrix }}(at: At, group: u32, column: u32) -> vec4f {
    let block = $block{{ matrix }}(at, group, column);
    let i = column % $LENGTH{{ matrix }};
    let line = $line{{ matrix }}(block, i / $GROUP_LENGTH{{ matrix }});
    return line[0] * $level{{ matrix }}($codes{{ matrix }}(block, i & ~3u) >> vec4u(i % 4u * 8u)) + line[1];
}

fn $weight{{ matrix }}(at: At, row: u32, column: u32) -> f32 {
    return $parameter{{ matrix }}(at, row / 4u, column)[row % 4u];
}

const $TERMS{{ matrix }} = 16u;

// The weights from column 16·iteration on, which lies in `block`.
fn $sixteen{{ matrix }}(block: vec2u, iteration: u32) -> Sixteen {
    let first = iteration % ($LENGTH{{ matrix }} / 16u) * 16u;
    var codes: array<vec4u, 4>;
    {% filter unroll %}
    for (var i = 0u; i < 4u; i++) {
        codes[i] = $codes{{ matrix }}(block, first + 4u * i);
    }
    {% endfilter %}
    return Sixteen(codes, $line{{ matrix }}(block, first / $GROUP_LENGTH{{ matrix }}));
}

// Adds `x` times the bytes at bit `low`, but for their zero. One scaling of `x` saves four shifts.
fn $plus{{ matrix }}(sum: vec4f, x: f32, codes: vec4u, low: u32) -> vec4f {
    if $HAS_TABLE{{ matrix }} {
        return fma(vec4f(x), $level{{ matrix }}(codes >> vec4u(low)), sum);
    }
    return fma(vec4f(x * bitcast<f32>((127u - low) << 23u)), vec4f((codes ^ vec4u($FLIP{{ matrix }})) & vec4u(255u << low)), sum);
}

fn $terms{{ matrix }}(at: At, group: u32, iteration: u32) -> vec4f {
    let weights = $sixteen{{ matrix }}($block{{ matrix }}(at, group, 16u * iteration), iteration);
    var sum = vec4f();
    var total = 0.0;
    {% filter unroll %}
    for (var i = 0u; i < 4u; i++) {
        let k = 16u * iteration + 4u * i;
        let x = vec4f($input0(at, k), $input0(at, k + 1u), $input0(at, k + 2u), $input0(at, k + 3u));
        let codes = weights.codes[i];
        sum = $plus{{ matrix }}($plus{{ matrix }}(sum, x.x, codes, 0u), x.y, codes, 8u);
        sum = $plus{{ matrix }}($plus{{ matrix }}(sum, x.z, codes, 16u), x.w, codes, 24u);
        total += x.x + x.y + x.z + x.w;
    }
    {% endfilter %}
    return weights.line[0] * (sum - f32($ZERO{{ matrix }}) * total) + weights.line[1] * total;
}
