//! The dispatches that a program takes, and which shader suits each batch.
//!
//! A fused program is one pass; any other has a pass for each kernel, and more for the bundles that replace them when
//! one or two agents take a single step. A product's pass has variants for different numbers of rows. Their text is
//! generated with the stage, but each is compiled only when a batch first needs it.

use neurula_tensor::{ParameterIdInternals, Program, Result, Source, Work};

use crate::{
    codegen::{
        bundle::Bundle,
        kernel::{Kernel, MAX_ITERATIONS},
        shader::Shader,
    },
    device::Gpu,
    storage::{packing, packing::Packing},
};

/// A shader that is compiled when it is first needed.
pub struct Variant {
    pub shader: Shader,
    pipeline: Option<wgpu::ComputePipeline>,
}

impl Variant {
    fn new(shader: Shader) -> Self {
        Self { shader, pipeline: None }
    }

    pub fn pipeline(&mut self, gpu: &Gpu) -> Result<wgpu::ComputePipeline> {
        match &self.pipeline {
            Some(pipeline) => Ok(pipeline.clone()),
            None => Ok(self.pipeline.insert(gpu.pipeline(&self.shader.text)?).clone()),
        }
    }
}

/// Large tiles take a little more workgroup memory than WebGPU promises.
const LARGE_TILE_BYTES: usize = 24 << 10;
/// The most rows for which each weight is read once a row.
const MAX_BUNDLE_ROWS: usize = 2;

/// One dispatch of the program.
pub struct Pass {
    /// If it is only for batches that take bundles, or only for the others.
    bundling: Option<bool>,
    pub work: Work,
    pub plain: Variant,
    /// For a product with shared weights: large tiles, small tiles, and a few rows at a time.
    products: [Option<Variant>; 3],
    pub banks: [Option<usize>; 2],
    pub state: Option<usize>,
    parts: usize,
    /// Whether its step or a later one keeps a state.
    pub is_lasting: bool,
}

impl Pass {
    pub fn all(
        gpu: &Gpu,
        program: &Program,
        packing: &Packing,
        fused_lanes: Option<usize>,
        bundles: &[Bundle],
    ) -> Vec<Self> {
        if let Some(lanes) = fused_lanes {
            return vec![Self {
                bundling: None,
                work: Work::general("network"),
                plain: Variant::new(Shader::fused(gpu.target(), program, packing, lanes)),
                products: Default::default(),
                banks: [packing.banks.first().map(|_| 0); 2],
                state: None,
                parts: 1,
                is_lasting: true,
            }];
        }
        let (mut passes, lasting) = (Vec::new(), program.lasting_steps());
        for (index, step) in program.steps.iter().enumerate() {
            let bundle = bundles.get(bundles.partition_point(|bundle| bundle.steps.end <= index));
            let bundle = bundle.filter(|bundle| bundle.steps.contains(&index));
            if let Some(bundle) = bundle.filter(|bundle| bundle.body.start == index) {
                let mut parameters =
                    program.steps[bundle.steps.clone()].iter().flat_map(|step| &step.parameters);
                passes.push(Self {
                    bundling: Some(true),
                    work: Work::of(step),
                    plain: Variant::new(Shader::bundled(gpu.target(), program, packing, bundle, gpu.breadth)),
                    products: Default::default(),
                    banks: [parameters.next().map(|id| packing.places[id.index()].0); 2],
                    state: step.state,
                    parts: 1,
                    is_lasting: index < lasting,
                });
            }
            let single =
                |kernel: &Kernel| Variant::new(Shader::single(gpu.target(), program, packing, step, kernel));
            // Tiles all give the same bits, and those of a perturbed agent must not depend on the batch.
            let products = match packing.source {
                Source::Own => [None, None, None],
                Source::Perturbed => [Kernel::tiles(step, true), Kernel::tiles(step, false), None],
                Source::Shared => {
                    let halves = Kernel::halves(program, index).filter(|_| gpu.has_matrix_units);
                    [
                        halves.or_else(|| Kernel::tiles(step, true)),
                        Kernel::tiles(step, false),
                        Kernel::few_rows(step).filter(|_| gpu.groups_rows),
                    ]
                }
            };
            let kernels = Kernel::long_linear(program, step, gpu.wide_lanes)
                .filter(|_| packing.source == Source::Shared)
                .map_or_else(|| Kernel::for_step(program, step, None), |kernel| vec![kernel]);
            passes.extend(kernels.iter().map(|kernel| {
                Self {
                    bundling: bundle.map(|_| false),
                    work: Work::of(step),
                    plain: single(kernel),
                    // The plain kernel shares a long sum among its threads.
                    products: products.each_ref().map(|kernel| {
                        kernel.as_ref().filter(|kernel| kernel.iterations <= MAX_ITERATIONS).map(single)
                    }),
                    banks: [0, 1].map(|position| {
                        packing::bound(step).get(position).map(|id| packing.places[id.index()].0)
                    }),
                    state: step.state,
                    parts: step.parts,
                    is_lasting: index < lasting,
                }
            }));
        }
        passes
    }

    pub fn is_for(&self, [agents, steps]: [usize; 2]) -> bool {
        self.bundling.is_none_or(|bundling| bundling == (steps == 1 && agents <= MAX_BUNDLE_ROWS))
    }

    /// The largest tiles that are mostly full and keep the device busy.
    pub fn variant(&mut self, gpu: &Gpu, source: Source, [agents, steps]: [usize; 2]) -> &mut Variant {
        let rows = agents * steps * self.parts;
        let fills = |variant: &&mut Variant, least_rows: usize, least_workgroups: usize| {
            rows >= least_rows && variant.shader.workgroups(agents, steps) >= least_workgroups
        };
        let [large, small, few] = self.products.each_mut().map(Option::as_mut);
        let least = if few.is_some() { gpu.breadth / 2 } else { 0 };
        let fewest = |small: &Variant| if gpu.groups_rows { 16 } else { small.shader.rows };
        (large.filter(|large| gpu.workgroup_bytes >= LARGE_TILE_BYTES && fills(large, 96, gpu.breadth)))
            .or(small.filter(|small| source == Source::Perturbed || fills(small, fewest(small), least)))
            .or(few.filter(|_| rows > MAX_BUNDLE_ROWS))
            .unwrap_or(&mut self.plain)
    }
}
