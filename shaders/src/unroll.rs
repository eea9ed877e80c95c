//! Writes out the loops that a shader marks.
//!
//! NVIDIA's compiler often leaves naga's loops as they are. A thread then waits for each load by itself, and keeps arrays
//! in memory and not in registers.

/// Replaces each `for (var i = 0u; i < 4u; i++) { // UNROLL` by a copy of its body for each value. Any `for` loop can be
/// marked `// UNROLL 4` if it takes at most four turns; each copy then keeps the condition.
pub fn unrolled(source: &str) -> String {
    let (mut text, mut lines) = (String::new(), source.split_inclusive('\n'));
    while let Some(line) = lines.next() {
        let Some((indent, [start, condition, step], most)) = marked(line) else {
            text += line;
            continue;
        };
        let is_inside = |line: &&str| line.trim_end().strip_prefix(indent) != Some("}");
        let body = unrolled(&lines.by_ref().take_while(is_inside).collect::<String>());
        if let Ok(most) = most.trim().parse() {
            let turn = format!("{indent}if {condition} {{\n{body}{indent}{step}; }}\n");
            text += &format!("{indent}{{ var {start};\n{}{indent}}}\n", turn.repeat(most));
        } else if let Some((name, count)) = counted([start, condition, step]) {
            text.extend(
                (0..count).map(|value| format!("{indent}{{ const {name} = {value}u;\n{body}{indent}}}\n")),
            );
        } else {
            text += &format!("{line}{body}{indent}}}\n");
        }
    }
    text
}

/// The indentation and the three clauses of a marked loop, and what follows the mark.
fn marked(line: &str) -> Option<(&str, [&str; 3], &str)> {
    let (header, most) = line.split_once(") { // UNROLL")?;
    let (indent, clauses) = header.split_once("for (var ")?;
    Some((indent, Vec::from_iter(clauses.split("; ")).try_into().ok()?, most))
}

/// The variable and its bound, if it counts from 0 to a plain number.
fn counted([start, condition, step]: [&str; 3]) -> Option<(&str, u32)> {
    let name = start.strip_suffix(" = 0u").filter(|&name| step.strip_suffix("++") == Some(name))?;
    Some((name, condition.strip_prefix(name)?.strip_prefix(" < ")?.strip_suffix('u')?.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nested_loops_are_written_out_and_others_stay() {
        let source = "for (var i = 0u; i < 2u; i++) { // UNROLL\n for (var j = 0u; j < 1u; j++) { // UNROLL\n  f();\n }\n}\n";
        let others =
            "for (var k = 0u; k < 2u; k++) {\n}\nfor (var k = 0u; k < 0u + 30u; k++) { // UNROLL\n g();\n}\n";
        let copy = |i| format!("{{ const i = {i}u;\n {{ const j = 0u;\n  f();\n }}\n}}\n");
        assert_eq!(unrolled(&[source, others].concat()), copy(0) + &copy(1) + others);
    }

    #[test]
    fn a_loop_with_a_limit_keeps_its_condition() {
        let turn = "if i < n {\n f();\ni *= 2u; }\n";
        let source = "for (var i = m; i < n; i *= 2u) { // UNROLL 2\n f();\n}\n";
        assert_eq!(unrolled(source), format!("{{ var i = m;\n{turn}{turn}}}\n"));
    }
}
