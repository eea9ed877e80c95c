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

use super::{wirings, wirings::Size};

/// The bytes that memory moves at once. Each parameter starts at a multiple.
pub const SECTOR: usize = 32;

/// One of the buffers that hold weights.
#[derive(Clone)]
pub struct Bank {
    /// For errors and debuggers.
    pub label: String,
    /// The bytes of one set of weights: the shared ones, or one slot's.
    pub bytes: usize,
    /// The parameters here.
    pub parameters: Vec<usize>,
}

#[derive(Clone)]
pub struct Packing {
    pub source: Source,
    /// Whether the program is one shader. Its caches are then short, and lie among the fixed states.
    pub fused: bool,
    pub banks: Vec<Bank>,
    /// Each parameter's bank, and its offset in bytes within one set of weights.
    pub places: Vec<(usize, usize)>,
    /// For each parameter that is a wiring, the nodes and links that it has room for.
    pub rooms: Vec<Size>,
    /// Where each fixed state starts within a slot's, and their total, in numbers.
    pub state_offsets: Vec<usize>,
    pub state_length: usize,
}

impl Packing {
    /// A fused shader binds all its weights as one bank. Otherwise each parameter has its own, so that
    /// only a single tensor has to fit in a binding, but the experts of one step share theirs, and so do the steps of each of `bundles`.
    /// A wiring has room for its layer's capacity.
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
            places[index].0 = last;
            banks[last].parameters.push(index);
        }
        let (state_offsets, state_length) = program.state_layout(fused);
        let rooms = program
            .parameters
            .iter()
            .map(|own| own.wiring().map_or(Size::default(), |rules| Size::capacity(rules)));
        Self { source, fused, banks, places, rooms: Vec::new(), state_offsets, state_length }
            .with_rooms(program, rooms.collect())
    }

    /// Wirings come last in a bank, so no other parameter's offset depends on their `rooms`.
    pub fn with_rooms(mut self, program: &Program, rooms: Vec<Size>) -> Self {
        let tag = if self.source == Source::Perturbed { size_of::<Tag>() } else { 0 };
        self.rooms = rooms;
        self.banks.iter_mut().for_each(|bank| bank.bytes = 0);
        let (wirings, plain): (Vec<_>, Vec<_>) =
            program.used_parameters().partition(|(_, own)| own.wiring().is_some());
        for (index, _) in plain.into_iter().chain(wirings) {
            let (bytes, bank) = (self.padded_bytes(program, index), self.places[index].0);
            self.places[index].1 = self.banks[bank].bytes;
            self.banks[bank].bytes += bytes + tag;
        }
        self
    }

    /// Those of the parameter at `index`.
    pub fn packed_bytes(&self, program: &Program, index: usize) -> usize {
        let parameter = &program.parameters[index];
        if parameter.wiring().is_some() { 4 * self.rooms[index].words() } else { matrix_bytes(parameter) }
    }

    pub fn padded_bytes(&self, program: &Program, index: usize) -> usize {
        self.packed_bytes(program, index).next_multiple_of(SECTOR)
    }

    /// The parts of that parameter that stay together whatever the rooms, in words of one set of weights.
    pub fn runs(&self, program: &Program, index: usize) -> Vec<Range<usize>> {
        let start = self.places[index].1 / 4;
        let ends = match program.parameters[index].wiring() {
            Some(_) => &self.rooms[index].starts()[..],
            None => &[self.padded_bytes(program, index) / 4],
        };
        [0].iter().chain(ends).zip(ends).map(|(first, end)| start + first..start + end).collect()
    }

    /// The bytes of that parameter as they lie in a bank, from those of its tensor. It fails for a wiring that shaders could not follow.
    pub fn pack(&self, program: &Program, index: usize, plain: &[u8]) -> Result<Vec<u8>> {
        let parameter = &program.parameters[index];
        if let Some(rules) = parameter.wiring() {
            let wiring = rules.read(&parameter.name, &bytemuck::pod_collect_to_vec(plain))?;
            return Ok(bytemuck::pod_collect_to_vec(&wirings::pack(self.rooms[index], &wiring)));
        }
        let mut packed = vec![0; matrix_bytes(parameter)];
        pack_matrix(parameter, plain, &mut packed);
        Ok(packed)
    }

    /// Writes the `genes` of that parameter from one `set` of its bank's weights. `spare` is memory to work in.
    pub fn unpack(
        &self,
        program: &Program,
        index: usize,
        set: &[u8],
        genes: &mut [f32],
        spare: &mut Vec<u8>,
    ) {
        let parameter = &program.parameters[index];
        let packed = &set[self.places[index].1..][..self.packed_bytes(program, index)];
        let ([rows, columns], dtype) = (parameter.matrix(), parameter.dtype);
        let transpose =
            |plain: &mut [u8]| dtype.transpose(packed, plain, [columns, rows], [pitch(parameter), columns]);
        if let Some(rules) = parameter.wiring() {
            wirings::unpack(rules, self.rooms[index], &bytemuck::pod_collect_to_vec(packed))
                .write_table(genes);
        } else if dtype == DType::F32 {
            transpose(bytemuck::cast_slice_mut(genes));
        } else {
            spare.resize(dtype.bytes(genes.len()), 0);
            transpose(spare);
            dtype.decode(spare, genes);
        }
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

/// Those of a parameter that is no wiring.
pub fn matrix_bytes(parameter: &Parameter) -> usize {
    parameter.dtype.bytes(pitch(parameter) * parameter.matrix()[1])
}

/// What follows a parameter's padded values for perturbed agents: its index, and whether it is learned. As constants
/// those would give each layer shaders of its own.
pub type Tag = [u32; 8];

pub fn pack_matrix(parameter: &Parameter, plain: &[u8], packed: &mut [u8]) {
    let [rows, columns] = parameter.matrix();
    if let Some(blocks) = parameter.dtype.blocks() {
        let size = blocks.panel_bytes(columns);
        plain
            .chunks(size)
            .zip(packed.chunks_mut(size))
            .for_each(|(rows, panel)| blocks.interleave(rows, panel));
    } else {
        parameter.dtype.transpose(plain, packed, [rows, columns], [columns, pitch(parameter)]);
    }
}

/// The bytes in an element of a bank: four weights, or a word of four quantised rows.
pub fn unit(dtype: DType) -> usize {
    if dtype.is_quantized() { 16 } else { dtype.bytes(4) }
}
