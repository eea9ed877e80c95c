//! Turns the description of a block format into the functions that `blocks.wgsl` lacks.
//!
//! The template walks a quantised matrix without knowing its format. This file writes the constants and the WGSL
//! expressions that extract codes, levels, scales and offsets. They come from the same `Blocks` description that the
//! CPU uses, so no format has a shader file of its own.

use neurula_tensor::blocks::{Blocks, Field, Levels, Plane};

/// The accessors of a matrix with this many columns, at this `position` among its step's parameters.
pub fn accessors(format: &Blocks, columns: usize, position: usize) -> String {
    let mut text = String::new();
    let (zero, flip) = match format.levels {
        Levels::Minus(zero) => (zero.into(), 0),
        Levels::Signed => (128, 0x8080_8080),
        Levels::Table(_) => (0, 0),
    };
    text += &format!("const $HAS_TABLE{position} = {};\n", matches!(format.levels, Levels::Table(_)));
    for (name, value) in [
        ("ZERO", zero),
        ("FLIP", flip),
        ("LENGTH", format.length),
        ("GROUP_LENGTH", format.group),
        ("SIZE", format.size),
        ("LEAD", format.lead()),
        ("ACROSS", columns / format.length),
    ] {
        text += &format!("const ${name}{position} = {value}u;\n");
    }

    let mut scale = format!("$half{position}(block, {}u)", format.scale);
    if let Some((field, levels)) = format.group_scales {
        scale += &format!(" * {}", level(levels, &numbers(field, one, position)));
    }
    let offset = match (format.minimum, format.group_minimums) {
        (None, _) => "vec4f()".to_owned(),
        (Some(byte), None) => format!("$half{position}(block, {byte}u)"),
        (Some(byte), Some(field)) => {
            format!("-$half{position}(block, {byte}u) * vec4f({})", numbers(field, one, position))
        }
    };
    let (codes, level) =
        (numbers(format.codes, four, position), level(format.levels, "(codes & vec4u(255u))"));
    text += &format!(
        "fn $line{position}(block: vec2u, i: u32) -> mat2x4f {{ return mat2x4f({scale}, {offset}); }}\n"
    );
    text += &format!("fn $codes{position}(block: vec2u, i: u32) -> vec4u {{ return {codes}; }}\n");
    text + &format!("fn $level{position}(codes: vec4u) -> vec4f {{ return {level}; }}\n")
}

/// A field at `i`, with `read` for its planes.
fn numbers(field: Field, read: fn(Plane, usize) -> String, position: usize) -> String {
    match field {
        Field::Whole(plane) => read(plane, position),
        Field::Split(low, high) => {
            format!("({} | ({} << vec4u({}u)))", read(low, position), read(high, position), low.bits)
        }
        Field::Upper(start) => format!("($lowered{position}(block, {start}u + i, 4u) & vec4u(15u))"),
        Field::Sixes(set) => format!("$six{position}(block, {set}u, i)"),
    }
}

fn masked(Plane { start, bits, span }: Plane, mask: u32, position: usize) -> String {
    format!("($plane{position}(block, {start}u, {bits}u, {span}u, i) & vec4u({mask}u))")
}

fn one(plane: Plane, position: usize) -> String {
    masked(plane, (1 << plane.bits) - 1, position)
}

/// Four numbers, one in each byte.
fn four(plane: Plane, position: usize) -> String {
    if plane.span == 1 {
        // The product spreads four neighbouring bits over four bytes.
        return format!("(({} * 0x204081u) & vec4u(0x1010101u))", masked(plane, 15, position));
    }
    masked(plane, 0x0101_0101 * ((1 << plane.bits) - 1), position)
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
