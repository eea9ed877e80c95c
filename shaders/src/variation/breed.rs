//! Births that the host has chosen: no genome passes through it.
//!
//! A workgroup makes one bank of one child. Births are sorted by the pages of their parents and their child, so that those
//! with the same bindings share a dispatch. `Birth` defines the noise, which the CPU draws in the same way.

use minijinja::context;
use neurula_tensor::{
    Birth, DType, DTypeInternals, Inheritance, Mix, NodeActivation, NoiseInternals, Program, Result,
    WiringRules,
};

use crate::{
    codegen::template::render,
    device::{
        Gpu,
        dispatch_queue::{DataBuffers, Dispatch},
    },
    storage::{packing, pool::Pool, wirings::Size},
};

/// The words of a birth and of a rule in `variation/breed.wgsl`.
const BIRTH_WORDS: usize = 7;
const RULE_WORDS: usize = 3;
/// What stands for the dtype of a wiring there.
const WIRING: usize = 3;

/// That of a `template` which includes `variation/heredity.wgsl`, for the wirings of `pool`.
pub fn pipeline(gpu: &Gpu, pool: &Pool, template: &str) -> Result<wgpu::ComputePipeline> {
    let (all, rooms) = (|| pool.program.wirings(), &pool.packing.rooms);
    let Some(most_nodes) = all().map(|(index, _)| rooms[index].nodes).max() else {
        return gpu.pipeline_of(template);
    };
    let wirings = Vec::from_iter(all().map(|(index, rules)| (2 * index, layer_fields(rules, rooms[index]))));
    gpu.pipeline(&render(template, gpu.target(), context! { wirings, most_nodes }))
}

/// Those of `Layer` in `variation/wiring.wgsl`.
fn layer_fields(rules: &WiringRules, room: Size) -> String {
    let WiringRules { inputs, outputs, is_recurrent, max_nodes, max_links, .. } = rules;
    let ([links, ids, _], count, aggregation) =
        (room.starts(), rules.activations.len(), rules.aggregations[0] as u32);
    let chances = rules.chances().map(|chance| format!("{chance:e}f")).join(", ");
    let padded = rules.activations.iter().cycle().take(NodeActivation::ALL.len());
    let activations = Vec::from_iter(padded.map(|&activation| format!("{}u", activation as u32))).join(", ");
    format!(
        "{inputs}u, {outputs}u, {is_recurrent}, {max_nodes}u, {max_links}u, {links}u, {ids}u, array({chances}), {count}u, \
         array({activations}), {aggregation}u"
    )
}

/// At most the iterations of the thread that makes a child's structural mutations.
pub fn rewiring_iterations(program: &Program) -> usize {
    program.wirings().map(|(_, rules)| 400 + 13 * (rules.max_nodes + rules.max_links)).sum()
}

/// `Tensor` in `variation/heredity.wgsl`, for the parameter at `index`.
pub fn tensor_words(pool: &Pool, index: usize) -> [u32; 8] {
    let parameter = &pool.program.parameters[index];
    let dtype = DType::WEIGHTS.iter().position(|&dtype| dtype == parameter.dtype).expect("a weight dtype");
    let dtype = if parameter.wiring().is_some() { WIRING } else { dtype };
    let ([rows, columns], (_, offset)) = (parameter.matrix(), pool.packing.places[index]);
    let [offset, rows, columns, pitch, dtype, stream] =
        [offset / 4, rows, columns, packing::pitch(parameter), dtype, 2 * index].map(|field| field as u32);
    let [precision, least] = parameter.dtype.steps().map(f32::to_bits);
    [offset, rows, columns, pitch, dtype, precision, least, stream]
}

/// Group 1 of `variation/heredity.wgsl` for a `bank` of these pages, with `last` as its last binding.
pub fn bind_pages(
    gpu: &Gpu,
    pool: &Pool,
    bank: usize,
    [children, mothers, fathers]: [usize; 3],
    last: &wgpu::Buffer,
) -> wgpu::BindGroup {
    let parents = |page: usize| if page == children { last } else { &pool.pages[page].banks[bank] };
    gpu.bind(1, &[&pool.pages[children].banks[bank], parents(mothers), parents(fathers), last])
}

pub fn breed(gpu: &Gpu, pool: &mut Pool, births: &[Birth<'_>]) -> Result<()> {
    pool.admit_children()?;
    let pages = |birth: &Birth<'_>| slots(birth).map(|slot| slot / pool.page_slots);
    let mut births = Vec::from_iter(births.iter().map(|birth| (pages(birth), birth)));
    births.sort_unstable_by_key(|(pages, _)| *pages);
    if pool.breeding.is_none() {
        pool.breeding = Some(pipeline(gpu, pool, "variation/breed")?);
    }
    let (pipeline, DataBuffers { data, unused }) =
        (pool.breeding.as_ref().expect("it has been set"), gpu.data_buffers()?);
    let common = gpu.bind(0, &[&data, &data, &data, &unused[0], &unused[1]]);

    for (number, bank) in pool.packing.banks.iter().enumerate() {
        let tensors = Vec::from_iter(bank.parameters.iter().flat_map(|&index| tensor_words(pool, index)));
        let each = BIRTH_WORDS + RULE_WORDS * bank.parameters.len();
        let most = (gpu.max_data().saturating_sub(tensors.len()) / each).max(1);
        for births in births.chunk_by(|a, b| a.0 == b.0).flat_map(|births| births.chunks(most)) {
            let (pages @ [children, mothers, fathers], mut words) = (births[0].0, tensors.clone());
            list_births(pool, bank, births.iter().map(|(_, birth)| *birth), &mut words);
            let groups = [common.clone(), bind_pages(gpu, pool, number, pages, &data)];
            let fields = [
                bank.parameters.len(),
                births.len(),
                (mothers == children).into(),
                (fathers == children).into(),
            ];
            let dispatch = Dispatch::new(pipeline, &groups, [births.len() as u32, 1, 1]);
            gpu.enqueue_with(&fields.map(|field| field as u32), &words, [dispatch])?;
        }
    }
    Ok(())
}

/// The child's, the mother's and the father's.
fn slots(birth: &Birth<'_>) -> [usize; 3] {
    [birth.child, birth.parents[0], birth.parents[1]].map(|slot| slot as usize)
}

/// Appends the births, and then their rules for the tensors of `bank`.
fn list_births<'a>(
    pool: &Pool,
    bank: &packing::Bank,
    births: impl Iterator<Item = &'a Birth<'a>>,
    words: &mut Vec<u32>,
) {
    let (mut rules, mut last) = (Vec::new(), None::<&[Inheritance]>);
    for birth in births {
        let is_same = |last: &[Inheritance]| {
            std::ptr::eq(last, birth.tensors)
                || bank.parameters.iter().all(|&index| last[index] == birth.tensors[index])
        };
        if !last.replace(birth.tensors).is_some_and(is_same) {
            rules.extend(bank.parameters.iter().flat_map(|&index| rule_words(birth.tensors[index])));
        }
        words.extend(slots(birth).map(|slot| (slot % pool.page_slots * bank.bytes / 4) as u32));
        words.extend(birth.noise.key());
        words.extend([birth.rate.to_bits(), (rules.len() - RULE_WORDS * bank.parameters.len()) as u32]);
    }
    words.extend(rules);
}

fn rule_words(Inheritance { mix, scale }: Inheritance) -> [u32; RULE_WORDS] {
    match mix {
        Mix::Cut(cut) => [0, cut as u32, scale.to_bits()],
        Mix::Uniform => [1, 0, scale.to_bits()],
        Mix::Blend(share) => [2, share.to_bits(), scale.to_bits()],
    }
}
