//! The dispatches that a program takes, and which shader suits each batch.

use neurula_tensor::{Program, Result, Source, Work};

use crate::{
    Gpu,
    kernel::{Kernel, MOST_TURNS},
    packing::{self, Packing},
    source::Shader,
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

/// One dispatch of the program.
pub struct Pass {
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
    pub fn all(program: &Program, packing: &Packing, fused_lanes: Option<usize>) -> Vec<Self> {
        if let Some(lanes) = fused_lanes {
            return vec![Self {
                work: Work::general("network"),
                plain: Variant::new(Shader::fused(program, packing, lanes)),
                products: Default::default(),
                banks: [packing.banks.first().map(|_| 0); 2],
                state: None,
                parts: 1,
                is_lasting: true,
            }];
        }
        let (mut passes, lasting) = (Vec::new(), program.lasting_steps());
        for (index, step) in program.steps.iter().enumerate() {
            let single = |kernel: &Kernel| Variant::new(Shader::single(program, packing, step, kernel));
            // Tiles all give the same bits, and those of a perturbed agent must not depend on the batch.
            let products = match packing.source {
                Source::Own => [None, None, None],
                Source::Perturbed => [Kernel::tiles(step, true), Kernel::tiles(step, false), None],
                Source::Shared => {
                    [Kernel::tiles(step, true), Kernel::tiles(step, false), Kernel::few_rows(step)]
                }
            };
            passes.extend(Kernel::for_step(program, step, None).iter().map(|kernel| {
                Self {
                    work: Work::of(step),
                    plain: single(kernel),
                    // The plain kernel shares a long sum among its threads.
                    products: products.each_ref().map(|kernel| {
                        kernel.as_ref().filter(|kernel| kernel.turns <= MOST_TURNS).map(single)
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

    /// The largest tiles that are mostly full and keep the device busy.
    pub fn variant(&mut self, gpu: &Gpu, source: Source, [agents, steps]: [usize; 2]) -> &mut Variant {
        let rows = agents * steps * self.parts;
        let fills = |variant: &&mut Variant, least_rows: usize, least_workgroups: usize| {
            rows >= least_rows && variant.shader.workgroups(agents, steps) >= least_workgroups
        };
        let [large, small, few] = self.products.each_mut().map(Option::as_mut);
        let least = if few.is_some() {
            gpu.breadth / /*K:SMALL*/ 2
        } else {
            0
        };
        (large.filter(|large| gpu.has_room && fills(large, 96, gpu.breadth)))
            .or(small.filter(|small| source == Source::Perturbed || fills(small, 16, least)))
            .or(few.filter(|_| rows > 2))
            .unwrap_or(&mut self.plain)
    }
}
