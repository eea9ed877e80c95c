//! Turns the description of a block format into the functions that `blocks.wgsl` lacks.

use neurula_tensor::blocks::{Blocks, Field, Levels, Plane};

/// The accessors of a matrix with this many columns, still with `#` for the parameter's place.
pub fn accessors(format: &Blocks, columns: usize) -> String {
    let mut text = include_str!("wgsl/blocks.wgsl").to_owned();
    let (zero, flip) = match format.levels {
        Levels::Minus(zero) => (zero.into(), 0),
        Levels::Signed => (128, 0x8080_8080),
        Levels::Table(_) => (0, 0),
    };
    text += &format!("const $HAS_TABLE# = {};\n", matches!(format.levels, Levels::Table(_)));
    for (name, value) in [
        ("ZERO", zero),
        ("FLIP", flip),
        ("LENGTH", format.length),
        ("GROUP_LENGTH", format.group),
        ("SIZE", format.size),
        ("LEAD", format.lead()),
        ("ACROSS", columns / format.length),
    ] {
        text += &format!("const ${name}# = {value}u;\n");
    }

    let mut scale = format!("$half#(block, {}u)", format.scale);
    if let Some((field, levels)) = format.group_scales {
        scale += &format!(" * {}", level(levels, &numbers(field, one)));
    }
    let offset = match (format.minimum, format.group_minimums) {
        (None, _) => "vec4f()".to_owned(),
        (Some(byte), None) => format!("$half#(block, {byte}u)"),
        (Some(byte), Some(field)) => format!("-$half#(block, {byte}u) * vec4f({})", numbers(field, one)),
    };
    let (codes, level) = (numbers(format.codes, four), level(format.levels, "(codes & vec4u(255u))"));
    text += &format!("fn $line#(block: vec2u, i: u32) -> mat2x4f {{ return mat2x4f({scale}, {offset}); }}\n");
    text += &format!("fn $codes#(block: vec2u, i: u32) -> vec4u {{ return {codes}; }}\n");
    text + &format!("fn $level#(codes: vec4u) -> vec4f {{ return {level}; }}\n")
}

/// A field at `i`, with `read` for its planes.
fn numbers(field: Field, read: fn(Plane) -> String) -> String {
    match field {
        Field::Whole(plane) => read(plane),
        Field::Split(low, high) => format!("({} | ({} << vec4u({}u)))", read(low), read(high), low.bits),
        Field::Upper(start) => format!("($lowered#(block, {start}u + i, 4u) & vec4u(15u))"),
        Field::Sixes(set) => format!("$six#(block, {set}u, i)"),
    }
}

fn masked(Plane { start, bits, span }: Plane, mask: u32) -> String {
    format!("($plane#(block, {start}u, {bits}u, {span}u, i) & vec4u({mask}u))")
}

fn one(plane: Plane) -> String {
    masked(plane, (1 << plane.bits) - 1)
}

/// Four numbers, one in each byte.
fn four(plane: Plane) -> String {
    if plane.span == 1 {
        // The product spreads four neighbouring bits over four bytes.
        return format!("(({} * 0x204081u) & vec4u(0x1010101u))", masked(plane, 15));
    }
    masked(plane, 0x0101_0101 * ((1 << plane.bits) - 1))
}

fn level(levels: Levels, code: &str) -> String {
    match levels {
        Levels::Minus(zero) => format!("(vec4f({code}) - {zero}.0)"),
        Levels::Signed => format!("signed_bytes({code})"),
        Levels::Table(table) => {
            let [a, b, c, d]: [u32; 4] = bytemuck::cast(*table);
            format!("look_up(vec4u({a}u, {b}u, {c}u, {d}u), {code})")
        }
    }
}
