//! The one way in which a file of `wgsl/` becomes part of a shader.
//!
//! Each file is a minijinja template: `{{ name }}` is a value, `{% include %}`, `{% if %}` and `{% for %}` work as usual,
//! and `{% filter unroll %}` writes out the loop that it surrounds. Comments are dropped first, so none can change what is
//! generated. A shader may hold one file several times, once for each step, so a name that belongs to the step starts
//! with `$`, which [`link`] replaces by the step's prefix.

use std::sync::LazyLock;

use minijinja::{Environment, State, Value, context};

/// What a device needs of all its shaders.
#[derive(Clone, Copy)]
pub struct Target {
    /// The neighbouring threads that can exchange values.
    pub subgroup: u32,
    /// Whether loops are written out where a template asks for that.
    pub unrolls: bool,
}

macro_rules! files {
    ($($name:literal)*) => { &[$(($name, include_str!(concat!("../wgsl/", $name, ".wgsl")))),*] };
}

const FILES: &[(&str, &str)] = files!(
    "exec/limits" "exec/sampling" "exec/scatter" "main/fused"
    "main/rollout" "main/step" "main/task" "matmul/accumulate"
    "matmul/blocks" "matmul/digits" "matmul/gemm" "matmul/gemm_halves"
    "matmul/gemm_side" "matmul/held_sum" "matmul/linear" "matmul/linear_blocks"
    "matmul/linear_rows" "matmul/linear_rows_sum" "matmul/linear_sum" "matmul/low_rank"
    "matmul/project" "matmul/values" "ops/attention" "ops/attention_small"
    "ops/cache" "ops/cache_write" "ops/convolution" "ops/elementwise"
    "ops/image" "ops/norm" "ops/rope" "ops/route"
    "ops/scan" "ops/softmax" "ops/write_state" "prelude/common"
    "prelude/math" "prelude/noise" "prelude/perturbation" "prelude/stream"
    "variation/breed" "variation/broadcast" "variation/common" "variation/lengths"
    "variation/low_rank_sum" "variation/make" "variation/moments" "variation/perturbations"
    "variation/totals" "variation/heredity" "population/genomes" "population/pairing"
    "population/types" "ops/nodes" "ops/plastic" "ops/topology"
    "variation/rewiring" "variation/wiring" "prelude/circle" "storage/largest"
    "storage/restride"
);

/// The most iterations of a loop that is written out.
const MAX_UNROLLED: usize = 24;

static TEMPLATES: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut templates = Environment::empty();
    templates.set_trim_blocks(true);
    templates.set_lstrip_blocks(true);
    templates.set_keep_trailing_newline(true);
    templates.set_undefined_behavior(minijinja::UndefinedBehavior::SemiStrict);
    templates.add_filter("unroll", unroll);
    templates
        .set_loader(|name| Ok(FILES.iter().find(|file| file.0 == name).map(|file| without_comments(file.1))));
    templates
});

fn without_comments(source: &str) -> String {
    let code = source.lines().map(|line| line.split_once("//").map_or(line, |(code, _)| code).trim_end());
    code.filter(|code| !code.is_empty()).flat_map(|code| [code, "\n"]).collect()
}

/// The file of this `name`, such as `ops/norm`, with these `values`.
pub fn render(name: &str, target: Target, values: Value) -> String {
    let values = context! { subgroup => target.subgroup, unrolls => target.unrolls, ..values };
    let text = TEMPLATES.get_template(name).and_then(|template| template.render(values));
    text.unwrap_or_else(|error| {
        panic!("the template `{name}` is part of this crate, and must render: {error}")
    })
}

/// One step's part of a shader, with `prefix` before the names that belong to the step.
pub fn link(text: &str, prefix: &str) -> String {
    text.replace('$', prefix)
}

/// Replaces a loop by a copy of its body for each iteration. NVIDIA's compiler often leaves naga's loops as they are, and
/// a thread then waits for each load by itself, and keeps arrays in memory and not in registers.
///
/// The loop must count from 0 to a plain number, unless `most` gives its most iterations; each copy then keeps the
/// condition. With a `most` of 0 it stays a loop.
fn unroll(state: &State<'_, '_>, source: &str, most: Option<usize>) -> String {
    if most == Some(0) || !state.lookup("unrolls").is_some_and(|unrolls| unrolls.is_true()) {
        return source.to_owned();
    }
    let (indent, [start, condition, step], body) =
        parts(source).expect("the filter surrounds one `for` loop");
    if let Some(most) = most {
        let iteration = format!("{indent}if {condition} {{\n{body}{indent}{step}; }}\n");
        return format!("{indent}{{ var {start};\n{}{indent}}}\n", iteration.repeat(most));
    }
    let (name, count) = counted(start, condition).expect("the loop counts from 0 to a plain number");
    let copy = |value| format!("{indent}{{ const {name} = {value}u;\n{body}{indent}}}\n");
    if count > MAX_UNROLLED { source.to_owned() } else { (0..count).map(copy).collect() }
}

/// The indentation, the three clauses and the body of a `for` loop.
fn parts(source: &str) -> Option<(&str, [&str; 3], &str)> {
    let (header, rest) = source.split_once(") {\n")?;
    let (indent, clauses) = header.split_once("for (var ")?;
    let body = rest.trim_end().strip_suffix('}')?.trim_end_matches(' ');
    Some((indent, Vec::from_iter(clauses.split("; ")).try_into().ok()?, body))
}

/// The variable and its bound.
fn counted<'a>(start: &'a str, condition: &str) -> Option<(&'a str, usize)> {
    let name = start.strip_suffix(" = 0u")?;
    Some((name, condition.strip_prefix(name)?.strip_prefix(" < ")?.strip_suffix('u')?.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rendered(source: &str, unrolls: bool) -> String {
        TEMPLATES.render_str(&without_comments(source), context! { unrolls }).unwrap()
    }

    fn filtered(argument: &str, source: &str) -> String {
        format!("{{% filter unroll{argument} %}}\n{source}{{% endfilter %}}\n")
    }

    #[test]
    fn nested_loops_are_written_out_and_long_ones_stay() {
        let inner = filtered("", " for (var j = 0u; j < 1u; j++) {\n  f();\n }\n");
        let source = filtered("", &format!("for (var i = 0u; i < 2u; i++) {{\n{inner}}}\n"));
        let copy = |i| format!("{{ const i = {i}u;\n {{ const j = 0u;\n  f();\n }}\n}}\n");
        assert_eq!(rendered(&source, true), copy(0) + &copy(1));
        assert_eq!(rendered(&source, false).matches("for (").count(), 2);
        let long = "for (var k = 0u; k < 30u; k++) {\n g();\n}\n";
        assert_eq!(rendered(&filtered("", long), true), long);
    }

    #[test]
    fn a_loop_with_a_limit_keeps_its_condition() {
        let iteration = "if i < n {\n f();\ni *= 2u; }\n";
        let source = filtered("(2)", "for (var i = m; i < n; i *= 2u) {\n f();\n}\n");
        assert_eq!(rendered(&source, true), format!("{{ var i = m;\n{iteration}{iteration}}}\n"));
    }

    #[test]
    fn a_comment_changes_nothing() {
        assert_eq!(rendered("// {% filter unroll %} {{ missing }} $\nf(); // {% if\n", true), "f();\n");
    }
}
