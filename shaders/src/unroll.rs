//! Writes out the loops that a shader marks.
//!
//! NVIDIA's compiler leaves naga's loops as they are. A thread then waits for each load by itself, and keeps arrays in
//! memory and not in registers.

/// Replaces each `for (var i = 0u; i < 4u; i++) { // UNROLL` by a copy of its body for each value.
pub fn unrolled(source: &str) -> String {
    let (mut text, mut lines) = (String::new(), source.split_inclusive('\n'));
    while let Some(line) = lines.next() {
        let Some((indent, name, count)) = marked(line) else {
            text += line;
            continue;
        };
        let is_inside = |line: &&str| line.trim_end().strip_prefix(indent) != Some("}");
        let body = unrolled(&lines.by_ref().take_while(is_inside).collect::<String>());
        text.extend(
            (0..count).map(|value| format!("{indent}{{ const {name} = {value}u;\n{body}{indent}}}\n")),
        );
    }
    text
}

/// The indentation, the variable and the bound of a marked loop.
fn marked(line: &str) -> Option<(&str, &str, u32)> {
    let (indent, header) = line.trim_end().strip_suffix("++) { // UNROLL")?.split_once("for (var ")?;
    let (name, rest) = header.split_once(" = 0u; ")?;
    Some((indent, name, rest.split_once(" < ")?.1.split_once("u; ")?.0.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nested_loops_are_written_out_and_others_stay() {
        let source = "for (var i = 0u; i < 2u; i++) { // UNROLL\n for (var j = 0u; j < 1u; j++) { // UNROLL\n  f();\n }\n}\n\
                      for (var k = 0u; k < 2u; k++) {\n}\n";
        let copy = |i| format!("{{ const i = {i}u;\n {{ const j = 0u;\n  f();\n }}\n}}\n");
        assert_eq!(unrolled(source), copy(0) + &copy(1) + "for (var k = 0u; k < 2u; k++) {\n}\n");
    }
}
