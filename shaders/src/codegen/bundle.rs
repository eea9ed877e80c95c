//! Neighbouring steps that share a dispatch when one or two agents take a single step, as in decoding.
//!
//! A dispatch then costs more than most steps do. A decoder layer takes five in place of fourteen.

use std::ops::Range;

use neurula_tensor::{Activation, Buffer, Operation, ParameterIdInternals, Program, Step};

use crate::{device::Gpu, storage::packing};

/// The threads in a workgroup that every device allows.
pub const LANES: usize = 256;
/// The weights for each of the device's workgroups from which a bundle is large.
const LARGE: usize = 1 << 16;

/// A norm and the products that read it; a product and the sum or product that follows it; or attention and its RoPE.
pub struct Bundle {
    pub steps: Range<usize>,
    /// Those that have workgroups of their own, side by side. The ones before and after them run in each.
    pub body: Range<usize>,
    /// Whether it has quantised products, and room for their input as `digits.wgsl` writes it.
    pub has_digits: bool,
    /// The threads in a workgroup, which is one team.
    pub lanes: usize,
    /// If it is large, the groups of four outputs that a workgroup takes, so that all of them can run at once.
    pub span: Option<usize>,
}

impl Bundle {
    pub fn all(program: &Program, gpu: &Gpu) -> Vec<Self> {
        let mut uses = vec![0; program.parameters.len()];
        program.steps.iter().flat_map(|step| &step.parameters).for_each(|id| uses[id.index()] += 1);
        // Its parameters will share a bank.
        let fits = |bundle: &Self| {
            let steps = &program.steps[bundle.steps.clone()];
            let parameters = || steps.iter().flat_map(|step| &step.parameters).map(|id| id.index());
            let bytes: usize = parameters()
                .map(|index| {
                    packing::matrix_bytes(&program.parameters[index]).next_multiple_of(packing::SECTOR)
                })
                .sum();
            steps.iter().all(|step| step.parts == 1)
                && parameters().all(|index| uses[index] == 1)
                && bytes as u64 <= gpu.limit
        };
        let search = Search {
            gpu,
            program,
            steps: &program.steps,
            last_readers: last_readers(program),
            room: gpu.workgroup_bytes / 4 - 4 * LANES,
        };
        let (mut bundles, mut first) = (Vec::new(), 0);
        while first < program.steps.len() {
            let bundle = search.attention(first).or_else(|| search.products(first)).filter(fits);
            first = bundle.as_ref().map_or(first + 1, |bundle| bundle.steps.end);
            bundles.extend(bundle);
        }
        bundles
    }
}

struct Search<'a> {
    gpu: &'a Gpu,
    program: &'a Program,
    steps: &'a [Step],
    last_readers: Vec<usize>,
    /// The numbers that workgroup memory can hold of a norm's output, or of a query, a key and a value.
    room: usize,
}

impl Search<'_> {
    /// Whether a step's output is needed only before `end`, so that it need not be stored.
    fn is_local(&self, index: usize, end: usize) -> bool {
        self.steps[index].output.buffer != Buffer::Output && self.last_readers[index] < end
    }

    fn attention(&self, first: usize) -> Option<Bundle> {
        let is_rope = |step: &&Step| {
            matches!(step.operation, Operation::Rope(_)) && step.activation == Activation::Identity
        };
        let body = first + self.steps[first..].iter().take(2).take_while(is_rope).count();
        let is_attention = matches!(self.steps.get(body)?.operation, Operation::Attention { heads, .. } if 3 * heads.size <= self.room);
        (is_attention && (first..body).all(|index| self.is_local(index, body + 1))).then_some(Bundle {
            steps: first..body + 1,
            body: body..body + 1,
            has_digits: false,
            lanes: LANES,
            span: None,
        })
    }

    fn products(&self, first: usize) -> Option<Bundle> {
        const MOST: usize = 4;
        let head = &self.steps[first];
        let has_norm = matches!(head.operation, Operation::Norm { .. }) && head.output.width <= self.room;
        let (start, input) = if has_norm { (first + 1, head.output) } else { (first, *head.inputs.first()?) };
        let is_product = |step: &&Step| step.operation.is_linear() && step.inputs[0] == input;
        let body = start..start + self.steps[start..].iter().take(MOST).take_while(is_product).count();
        let last = &self.steps[body.clone().last()?];
        let is_ending = |step: &Step| {
            let reads = step.inputs.iter().filter(|input| input.buffer == last.output.buffer);
            matches!(step.operation, Operation::Combine(_))
                && reads.eq([&last.output])
                && step.output.width == last.output.width
                && self.is_local(start, body.end + 1)
        };
        let steps =
            first..body.end + usize::from(body.len() == 1 && self.steps.get(body.end).is_some_and(is_ending));
        let products = &self.steps[body.clone()];
        // Sixteen numbers take fourteen words as digits.
        let needed = input.width / 16 * 14 + usize::from(has_norm) * input.width;
        let has_digits = products.iter().any(|step| is_quantized(self.program, step)) && needed <= self.room;
        let outputs: usize = products.iter().map(|step| step.output.width).sum();
        // Each workgroup prepares the whole input, so a large bundle is quickest in few and wide ones.
        let span = (has_digits && outputs * input.width >= LARGE * self.gpu.breadth)
            .then(|| outputs.div_ceil(4 * self.gpu.breadth).next_power_of_two().min(32));
        let is_wide = span.is_some() && needed + 4 * (self.gpu.wide_lanes - LANES) <= self.room;
        let lanes = if is_wide { self.gpu.wide_lanes } else { LANES };
        (steps.len() > 1 && (!has_norm || self.is_local(first, steps.end))).then_some(Bundle {
            steps,
            body,
            has_digits,
            lanes,
            span,
        })
    }
}

/// Whether the one or two matrices of a product are in one block format.
pub fn is_quantized(program: &Program, step: &Step) -> bool {
    let dtype = |position: usize| program.parameters[step.parameters[position].index()].dtype;
    dtype(0).is_quantized() && (!matches!(step.operation, Operation::Gated(_)) || dtype(0) == dtype(1))
}

/// For each step, the last that reads its output, or else itself.
fn last_readers(program: &Program) -> Vec<usize> {
    let (mut writers, mut readers) = (vec![0; program.scratch.len()], Vec::from_iter(0..program.steps.len()));
    for (index, step) in program.steps.iter().enumerate() {
        for input in &step.inputs {
            if let Buffer::Scratch(buffer) = input.buffer {
                readers[writers[buffer]] = index;
            }
        }
        if let Buffer::Scratch(buffer) = step.output.buffer {
            writers[buffer] = index;
        }
    }
    readers
}

/// The same program with no buffer reused within a bundle, where one workgroup writes while another still reads.
pub fn kept_apart(program: &Program, bundles: &[Bundle]) -> Program {
    let (mut apart, readers) = (Program { scratch: Vec::new(), ..program.clone() }, last_readers(program));
    let mut is_inside = vec![false; readers.len()];
    bundles.iter().for_each(|bundle| is_inside[bundle.steps.start + 1..bundle.steps.end].fill(true));
    // What each old buffer has become, and the new ones that are in use, with their last readers.
    let (mut renamed, mut busy, mut free) =
        (vec![Buffer::Input; program.scratch.len()], Vec::new(), Vec::new());
    for index in 0..readers.len() {
        let is_over = |(_, reader): &mut (usize, usize)| *reader < index && !is_inside[index];
        free.extend(busy.extract_if(.., is_over).map(|(buffer, _)| buffer));
        for input in &mut apart.steps[index].inputs {
            if let Buffer::Scratch(old) = input.buffer {
                input.buffer = renamed[old];
            }
        }
        if let Buffer::Scratch(old) = program.steps[index].output.buffer {
            let new = apart.claim(&mut free, program.scratch[old]);
            (renamed[old], apart.steps[index].output.buffer) = (Buffer::Scratch(new), Buffer::Scratch(new));
            busy.push((new, readers[index]));
        }
    }
    apart
}
