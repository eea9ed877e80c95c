//! Where weights and state lie in a stage's buffers.
//!
//! Every parameter is stored transposed, with its rows padded to a multiple of four, so that a thread
//! loads four neighbouring outputs at once. A quantised one is stored in panels, to the same end.

use std::{
    collections::{BTreeSet, HashMap},
    ops::Range,
};

use neurula_tensor::{
    DType, DTypeInternals, Meeting, Operation, Parameter, ParameterId, ParameterIdInternals, Program, Result,
    Source, Step, WiringInternals, blocks::PANEL,
};

use super::wirings;

/// One of the buffers that hold weights.
pub struct Bank {
    /// For errors and debuggers.
    pub label: String,
    /// The bytes of one set of weights: the shared ones, or one slot's.
    pub bytes: usize,
    /// The parameters here.
    pub parameters: Vec<usize>,
}

pub struct Packing {
    pub source: Source,
    /// Whether the program is one shader. Its caches are then short, and lie among the fixed states.
    pub fused: bool,
    pub banks: Vec<Bank>,
    /// Each parameter's bank, and its offset in bytes within one set of weights.
    pub places: Vec<(usize, usize)>,
    /// Where each fixed state starts within a slot's, and their total, in numbers.
    pub state_offsets: Vec<usize>,
    pub state_length: usize,
}

impl Packing {
    /// A fused shader binds all its weights as one bank. Otherwise each parameter has its own, so that
    /// only a single tensor has to fit in a binding, but the experts of one step share theirs, and so do the steps of each of `bundles`.
    pub fn new(program: &Program, source: Source, fused: bool, bundles: &[Range<usize>]) -> Self {
        let (mut banks, mut places) = (Vec::new(), vec![(0, 0); program.parameters.len()]);
        // Parameters with the same leader share a bank.
        let mut leaders: Vec<_> = (0..places.len()).map(|index| if fused { 0 } else { index }).collect();
        for step in program.steps.iter().filter(|step| step.operation == Operation::Experts) {
            let joined: BTreeSet<_> = step.parameters.iter().map(|id| leaders[id.index()]).collect();
            let leader = leaders[step.parameters[0].index()];
            leaders.iter_mut().filter(|other| joined.contains(other)).for_each(|other| *other = leader);
        }
        for bundle in bundles {
            let ids = program.steps[bundle.clone()].iter().flat_map(|step| &step.parameters);
            let leader = ids.clone().next().map_or(0, |id| id.index());
            ids.for_each(|id| leaders[id.index()] = leader);
        }
        let mut led = HashMap::new();
        for (index, parameter) in program.used_parameters() {
            let last = *led.entry(leaders[index]).or_insert_with(|| {
                let label =
                    if fused { "the weights".to_owned() } else { format!("tensor `{}`", parameter.name) };
                banks.push(Bank { label, bytes: 0, parameters: Vec::new() });
                banks.len() - 1
            });
            places[index] = (last, banks[last].bytes);
            banks[last].bytes +=
                padded_bytes(parameter) + if source == Source::Perturbed { size_of::<Tag>() } else { 0 };
            banks[last].parameters.push(index);
        }
        let (state_offsets, state_length) = program.state_layout(fused);
        Self { source, fused, banks, places, state_offsets, state_length }
    }
}

pub fn has_experts(step: &Step) -> bool {
    matches!(step.operation, Operation::Experts | Operation::Project(Meeting::Expert))
}

/// The parameters whose banks a step binds. One expert stands for all.
pub fn bound(step: &Step) -> &[ParameterId] {
    if has_experts(step) { &step.parameters[..1] } else { &step.parameters }
}

/// The elements from one column to the next.
pub fn pitch(parameter: &Parameter) -> usize {
    parameter.matrix()[0].next_multiple_of(if parameter.dtype.is_quantized() { PANEL } else { 4 })
}

pub fn packed_bytes(parameter: &Parameter) -> usize {
    match parameter.wiring() {
        Some(rules) => 4 * wirings::starts(rules)[2],
        None => parameter.dtype.bytes(pitch(parameter) * parameter.matrix()[1]),
    }
}

/// Memory moves in sectors of 32 bytes.
pub fn padded_bytes(parameter: &Parameter) -> usize {
    packed_bytes(parameter).next_multiple_of(32)
}

/// What follows a parameter's padded values for perturbed agents: its index, and whether it is learned. As constants
/// those would give each layer shaders of its own.
pub type Tag = [u32; 8];

/// It fails for a wiring that shaders could not follow.
pub fn pack(parameter: &Parameter, plain: &[u8], packed: &mut [u8]) -> Result<()> {
    let [rows, columns] = parameter.matrix();
    if let Some(rules) = parameter.wiring() {
        let words = wirings::pack(rules, &rules.read(&parameter.name, &bytemuck::pod_collect_to_vec(plain))?);
        packed[..4 * words.len()].copy_from_slice(bytemuck::cast_slice(&words));
    } else if let Some(blocks) = parameter.dtype.blocks() {
        let size = blocks.panel_bytes(columns);
        plain
            .chunks(size)
            .zip(packed.chunks_mut(size))
            .for_each(|(rows, panel)| blocks.interleave(rows, panel));
    } else {
        parameter.dtype.transpose(plain, packed, [rows, columns], [columns, pitch(parameter)]);
    }
    Ok(())
}

pub fn unpack(parameter: &Parameter, packed: &[u8], plain: &mut [u8]) {
    if let Some(rules) = parameter.wiring() {
        let (words, mut table) =
            (bytemuck::pod_collect_to_vec(&packed[..packed_bytes(parameter)]), vec![0.0; plain.len() / 4]);
        wirings::unpack(rules, &words).write_table(&mut table);
        return plain.copy_from_slice(bytemuck::cast_slice(&table));
    }
    let [rows, columns] = parameter.matrix();
    parameter.dtype.transpose(packed, plain, [columns, rows], [pitch(parameter), columns]);
}

/// The bytes in an element of a bank: four weights, or a word of four quantised rows.
pub fn unit(dtype: DType) -> usize {
    if dtype.is_quantized() { 16 } else { dtype.bytes(4) }
}
