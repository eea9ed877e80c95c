//! A user's WGSL in one shader with ours: names kept apart, and the run-time checks that it needs.
//!
//! WGSL has no namespaces, so any of our declarations whose name occurs in a task's source is renamed. That source is
//! also searched for computed indices and for loops, and wgpu's bounds checks and loop bounding are each asked for only
//! if it needs them.

use std::collections::HashSet;

#[cfg(not(target_family = "wasm"))]
use wgpu::naga;

/// The user's part of a shader.
#[derive(Default)]
pub struct UserWgsl {
    /// Their source, then the declarations that both parts may use.
    pub text: String,
    pub hazards: Hazards,
}

impl UserWgsl {
    pub fn new(source: &str, context: &str) -> Self {
        Self { text: format!("{source}\n{context}"), hazards: Hazards::of(source, context) }
    }

    /// The whole shader. Their part is first, so that errors give its own line numbers.
    ///
    /// What `ours` declares under a word of theirs gets another name. They can thus choose any names, and cannot come to
    /// depend on ours.
    pub fn joined(&self, ours: &str) -> String {
        let theirs: HashSet<_> = self.text.split(is_gap).collect();
        let shared: HashSet<_> =
            ours.lines().filter_map(declared).filter(|name| theirs.contains(name)).collect();
        let mut whole = self.text.clone();
        for piece in ours.split_inclusive(is_gap) {
            let (word, gap) = piece.split_at(piece.trim_end_matches(is_gap).len());
            let start = whole.len();
            whole += word;
            while shared.contains(word) && theirs.contains(&whole[start..]) {
                whole += "_";
            }
            whole += gap;
        }
        whole
    }
}

fn is_gap(character: char) -> bool {
    !character.is_alphanumeric() && character != '_'
}

/// The name that a line of ours declares for the whole shader. All other declarations are indented.
fn declared(line: &str) -> Option<&str> {
    let plain = ["fn ", "const ", "struct ", "alias "].iter().find_map(|keyword| line.strip_prefix(keyword));
    plain.or_else(|| Some(line.split_once("var<")?.1.split_once("> ")?.1))?.split(is_gap).next()
}

/// What some WGSL can do that the compiler cannot show to be safe. The checks for both halve the speed of a rollout.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Hazards {
    pub indexes: bool,
    pub loops: bool,
}

impl Hazards {
    /// A browser checks every shader.
    #[cfg(target_family = "wasm")]
    fn of(_: &str, _: &str) -> Self {
        Self { indexes: true, loops: true }
    }

    /// `context` declares what `source` may use. A source that names anything else has every hazard.
    #[cfg(not(target_family = "wasm"))]
    fn of(source: &str, context: &str) -> Self {
        let Ok(module) = naga::front::wgsl::parse_str(&[source, "\n", context].concat()) else {
            return Self { indexes: true, loops: true };
        };
        // One that redefines `min` or `u32` does so for the clamps and the loops of our part too.
        let names = module.functions.iter().map(|(_, function)| &function.name);
        let is_built_in = |name: &str| naga::keywords::wgsl::BUILTIN_IDENTIFIERS.contains(&name);
        let aliases = source.split("alias").skip(1).filter_map(|rest| rest.split('=').next()).map(str::trim);
        if names.flatten().map(String::as_str).chain(aliases).any(is_built_in) {
            return Self { indexes: true, loops: true };
        }
        // A constant index is another kind of expression, which is checked at once unless it is into a binding.
        let mut expressions = module.functions.iter().flat_map(|(_, function)| function.expressions.iter());
        let indexes = expressions
            .any(|(_, expression)| matches!(expression, naga::Expression::Access { .. }))
            || module.global_variables.iter().any(|(_, variable)| variable.binding.is_some());
        // WGSL has no recursion, so only these words repeat anything.
        let loops = source
            .split(|c: char| !c.is_ascii_alphabetic())
            .any(|word| ["for", "loop", "while"].contains(&word));
        Self { indexes, loops }
    }
}

#[cfg(test)]
mod tests {
    use neurula_tensor::{DType, Graph, GraphInternals, Init, InputKind, Program, Rollout, Source};

    use super::*;
    use crate::{
        codegen::{shader::Shader, template::Target},
        storage::packing::Packing,
    };

    const TASK: &str = "fn observe(state: State) -> Observation { return Observation(state[0]); }
        fn act(state: ptr<function, State>, outputs: Outputs) -> Step { return Step(outputs[0], false); }
        fn describe(state: State) -> vec2f { return vec2f(); }\n";

    fn parsed(source: &str) -> Result<naga::Module, String> {
        let (mut graph, x) = Graph::new(InputKind::Features(1)).unwrap();
        let weight = graph.declare("weight", &[1, 1], DType::F32, Init::Constant(1.0)).unwrap();
        let y = graph.linear(x, weight, None).unwrap();
        let program = Program::compile(&graph, y, 1..graph.node_count());
        let (starts, has_own_starts) = (&[0.0][..], false);
        let rollout = Rollout { source, agents: 1, episodes: 1, steps: 1, state: 1, starts, has_own_starts };
        let (shader, user_wgsl) = Shader::rollout(
            Target { subgroup: 32, unrolls: true },
            &program,
            &Packing::new(&program, Source::Own, true, &[]),
            1,
            &rollout,
        );
        let text = user_wgsl.joined(&shader.text);
        naga::front::wgsl::parse_str(&text).map_err(|error| error.emit_to_string(&text))
    }

    #[test]
    fn a_task_may_declare_every_name_of_ours_and_can_use_none() {
        let module = parsed(TASK).unwrap();
        let names = (module.functions.iter().map(|(_, function)| &function.name))
            .chain(module.constants.iter().map(|(_, constant)| &constant.name))
            .chain(module.global_variables.iter().map(|(_, variable)| &variable.name))
            .chain(module.types.iter().map(|(_, kind)| &kind.name));
        let given = "observe act describe STATE OBSERVATIONS ACTIONS State Observation Outputs Step";
        let ours = names.flatten().filter(|name| !given.split(' ').any(|given| given == *name));
        let theirs: String = ours.map(|name| format!("fn {name}() {{}} fn {name}_() {{}}\n")).collect();
        assert!(theirs.contains("fn sigmoid()") && theirs.contains("fn scratch()"));
        let module =
            parsed(&format!("{TASK}{theirs}fn main() {{}}")).unwrap_or_else(|error| panic!("{error}"));
        let mut validator = naga::valid::Validator::new(
            naga::valid::ValidationFlags::all(),
            naga::valid::Capabilities::all(),
        );
        validator.validate(&module).unwrap();

        let error = parsed(&format!("{TASK}fn f() -> f32 {{ return sigmoid(1.0); }}")).unwrap_err();
        assert!(error.contains("return sigmoid(1.0)"), "{error}");
    }

    #[test]
    fn only_a_source_that_cannot_stray_goes_unchecked() {
        for (source, indexes, loops) in [
            ("fn f(state: State) -> f32 { return state[1]; }", false, false),
            ("fn f(state: State) -> f32 { return state[u32(state[0])]; }", true, false),
            ("fn f() { loop { break; } }", false, true),
            ("fn min(a: u32, b: u32) -> u32 { return a; }", true, true),
            ("alias u32 = i32;", true, true),
            ("fn f() { output[9] = 1.0; }", true, true),
            (
                "@group(1) @binding(0) var<storage> all: array<f32>; fn f() -> f32 { return all[9]; }",
                true,
                false,
            ),
        ] {
            assert_eq!(
                Hazards::of(source, "alias State = array<f32, 2>;"),
                Hazards { indexes, loops },
                "{source}"
            );
        }
    }
}
