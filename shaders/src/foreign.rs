//! Which of wgpu's run-time checks a user's WGSL needs. Together they halve the speed of a rollout.

use wgpu::naga;

/// What some WGSL can do that the compiler cannot show to be safe.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Hazards {
    pub indexes: bool,
    pub loops: bool,
}

impl Hazards {
    /// `context` declares what `source` may use. A source that names anything else has every hazard.
    pub fn of(source: &str, context: &str) -> Self {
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
    use super::*;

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
