//! A network cut into programs, each for one backend.
//!
//! A plan is made from a lowered network and a place for each of its layers. Neighbouring layers in the same place become
//! one segment. Batch, time and cache length are no part of it, so only an edit or a move of a layer needs a new one.

use std::{ops::Range, sync::Arc};

use neurula_tensor::{
    Backend, Context, GraphInternals, InputKind, Lowered, Place, Program, Result, Tensor, Tuning, ensure,
};

/// An agent's count of steps stops here, well short of wrapping round to 0, which would clear its state.
pub const MAX_STEPS: usize = i32::MAX as usize;

/// Neighbouring operations that run in the same place and the same way.
pub struct Segment {
    /// The operations.
    pub program: Arc<Program>,
    /// The CPU or the GPU.
    pub backend: Backend,
    /// How the CPU divides their work.
    pub tuning: Tuning,
    /// The first layer here, for errors, if the program has layers.
    pub layer: Option<String>,
}

impl Segment {
    /// Whether work on the host for this segment may use other threads.
    pub(crate) fn allows_threads(&self) -> bool {
        self.tuning.multi_core || self.backend != Backend::Cpu
    }

    /// Says that the error of `result` is this segment's.
    pub(crate) fn blame<T>(&self, result: Result<T>) -> Result<T> {
        self.layer.iter().fold(result, |result, layer| result.at(|| Place::Layer(layer.clone())))
    }
}

/// All that an executor needs to know of a network.
pub struct Plan {
    /// In the order in which they run.
    pub segments: Vec<Segment>,
    /// The layers' weights, indexed like the parameters.
    pub tensors: Vec<Tensor>,
    /// Each layer's name, and the parameters that it and those nested in it hold.
    pub(crate) layers: Vec<(String, Range<usize>)>,
    /// The layer that holds each parameter, by its index there and in `layer_ids`.
    pub(crate) holders: Vec<usize>,
    layer_ids: Vec<u64>,
    /// What the network takes at each step.
    pub input: InputKind,
    /// One more than the largest token id that it takes.
    pub vocabulary: usize,
    /// The numbers that it gives at each step.
    pub outputs: usize,
    /// The most steps that an agent may take.
    pub context: Option<usize>,
    pub(crate) uses_positions: bool,
}

impl Plan {
    /// `place` says where the layer with an index runs. `layer_ids` has any number for each, by which a later plan knows
    /// a layer that has been renamed.
    pub fn new(lowered: &Lowered, layer_ids: Vec<u64>, place: impl Fn(usize) -> (Backend, Tuning)) -> Self {
        let Lowered { graph, output, tensors, owners, holders, layers, .. } = lowered;
        // The GPU ignores tuning, so a difference in it must not split a submission.
        let place = |layer: usize| match place(layer) {
            (Backend::Gpu, _) => (Backend::Gpu, Tuning::default()),
            on_cpu => on_cpu,
        };
        let segment = |owner: usize, nodes| {
            let (program, (backend, tuning)) =
                (Arc::new(Program::compile(graph, *output, nodes)), place(owner));
            Segment { program, backend, tuning, layer: Some(layers[owner].0.clone()) }
        };
        let (mut segments, mut start) = (Vec::new(), 1);
        for run in owners[1..].chunk_by(|&a, &b| place(a) == place(b)) {
            segments.push(segment(run[0], start..start + run.len()));
            start += run.len();
        }
        if segments.is_empty() {
            segments.push(segment(0, 1..1));
        }
        Self {
            layers: layers.clone(),
            holders: holders.clone(),
            layer_ids,
            input: graph.input(),
            vocabulary: graph.vocabulary().unwrap_or(0),
            ..Self::of_segments(segments, tensors.clone(), graph.context())
        }
    }

    /// One program with no layers, which takes plain numbers. It runs on the CPU unless `backend` is the GPU.
    pub fn of_program(
        program: Program,
        tensors: Vec<Tensor>,
        context: Option<usize>,
        backend: Backend,
        tuning: Tuning,
    ) -> Self {
        let backend = if backend == Backend::Gpu { backend } else { Backend::Cpu };
        Self::of_segments(
            vec![Segment { program: Arc::new(program), backend, tuning, layer: None }],
            tensors,
            context,
        )
    }

    fn of_segments(segments: Vec<Segment>, tensors: Vec<Tensor>, context: Option<usize>) -> Self {
        let counts_steps = segments.iter().any(|segment| segment.program.counts_steps());
        let (layers, holders, layer_ids) = Default::default();
        Self {
            input: InputKind::Features(segments[0].program.input_width),
            vocabulary: 0,
            outputs: segments[segments.len() - 1].program.output_width,
            context: context.or(counts_steps.then_some(MAX_STEPS)),
            uses_positions: segments.iter().any(|segment| segment.program.uses_positions()),
            segments,
            tensors,
            layers,
            holders,
            layer_ids,
        }
    }

    /// Fails if an agent that has taken `position` steps may not take `steps` more.
    #[inline]
    pub fn require_context(&self, position: u32, steps: usize) -> Result<()> {
        let (end, context) = (position as usize + steps, self.context.unwrap_or(usize::MAX));
        ensure!(
            end <= context,
            Invalid,
            "a sequence of {end} steps is over the network's {context} positions"
        );
        Ok(())
    }

    /// Any of the programs, for what they all say about the whole network.
    pub fn whole(&self) -> &Program {
        &self.segments[0].program
    }

    /// Fails unless the genomes and state of `old`'s agents mean the same here.
    pub fn require_shapes_of(&self, old: &Self) -> Result<()> {
        const ADVICE: &str =
            "tensors cannot change shape or place while agents live; undo the edit or despawn them";
        let (before, after) = (&old.whole().parameters, &self.whole().parameters);
        for (index, (was, is)) in before.iter().zip(after).enumerate() {
            ensure!(
                was.wiring().map(|rules| rules.max_nodes) == is.wiring().map(|rules| rules.max_nodes),
                Invalid,
                "`{}` has room for other nodes than before, but {ADVICE}",
                is.name
            );
            let holder = |plan: &Self| plan.layer_ids[plan.holders[index]];
            ensure!(
                was.shape == is.shape && (was.name == is.name || holder(old) == holder(self)),
                Invalid,
                "`{}` {:?} became `{}` {:?}, but {ADVICE}",
                was.name,
                was.shape,
                is.name,
                is.shape
            );
        }
        ensure!(
            before.len() == after.len(),
            Invalid,
            "{} tensors became {}, but {ADVICE}",
            before.len(),
            after.len()
        );
        ensure!(
            old.whole().states == self.whole().states,
            Invalid,
            "the agents' state has changed, but {ADVICE}"
        );
        Ok(())
    }
}
