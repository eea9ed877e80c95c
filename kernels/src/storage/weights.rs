//! Packed weights: one shared set, or a pool with a genome in each slot.
//!
//! Every parameter is stored transposed, so that a vector holds sixteen neighbouring outputs. Shared
//! matrices are also cut into panels of a few vectors' width, which a product reads front to back.
//!
//! A quantised matrix has [panels of its own kind](neurula_tensor::blocks::PANEL). A shared matrix of `x·W` is
//! not packed at all, but read from its tensor.
//!
//! A pool is a list of pages. Its first page doubles until it has the full size, and from then on growing moves nothing.
//! Within a page the slots of one parameter lie together,
//! so one operation over a block of agents reads one stream. A genome takes no padding.

use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use fearless_simd::{Level, Simd};
use neurula_tensor::{
    DType, DTypeInternals, Operation, Parameter, ParameterIdInternals, Program, Result, Source, Tensor,
    TensorInternals, blocks::PANEL, platform::memory,
};
use rayon::prelude::*;

use super::{aligned::Aligned, wirings::WiringStore};
use crate::simd::{
    dispatch::dispatch,
    transpose::transpose,
    vector::{LANES, LINE, Lines, Vector, prefetch, widen},
};

/// About how large a page of the pool is.
const PAGE_BYTES: usize = 32 << 20;
/// From this size on, weights lie in huge pages of memory. Each parameter may leave most of one unused.
const HUGE_BYTES: usize = 4 << 20;
/// A vector load may run this far past a parameter's end; the extra lanes are never stored.
const SLACK_BYTES: usize = 4 * LANES;
/// A panel so wide that it holds any matrix.
const ONE_PANEL: u32 = 31;

#[derive(Clone, Copy, Default)]
pub struct Packing {
    dtype: DType,
    /// Where slot 0 starts in a page, in bytes.
    offset: usize,
    /// The bytes from one slot to the next.
    slot_bytes: usize,
    /// The elements from one column to the next.
    pitch: usize,
    /// A panel has `1 << panel_shift` rows.
    panel_shift: u32,
    /// The elements in a panel.
    panel_length: usize,
    /// Whether a step reads the shared tensor as it is.
    is_plain: bool,
}

impl Packing {
    /// Transposed `f32`s in one panel.
    pub fn plain(pitch: usize) -> Self {
        Self { pitch, panel_shift: ONE_PANEL, ..Self::default() }
    }
}

/// One agent's values of one parameter.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    /// From the first element to the end of the page.
    pub bytes: &'a [u8],
    packing: &'a Packing,
}

impl<'a> Matrix<'a> {
    pub fn new(values: &'a [f32], packing: &'a Packing) -> Self {
        Self { bytes: bytemuck::cast_slice(values), packing }
    }

    #[inline(always)]
    pub fn dtype(&self) -> DType {
        self.packing.dtype
    }

    #[inline(always)]
    pub fn pitch(&self) -> usize {
        self.packing.pitch
    }

    #[inline(always)]
    pub fn index(&self, row: usize, column: usize) -> usize {
        let Packing { pitch, panel_shift, panel_length, .. } = *self.packing;
        (row >> panel_shift) * panel_length + column * pitch + (row & ((1 << panel_shift) - 1))
    }

    /// Sixteen rows of a column, from a `row` that sixteen divides. Lanes past the last row hold anything.
    #[inline(always)]
    pub fn load<S: Simd>(&self, simd: S, row: usize, column: usize) -> Vector<S> {
        widen(simd, self.dtype(), self.bytes, self.index(row, column))
    }
}

/// One parameter in every slot of a pool.
#[derive(Clone, Copy)]
pub struct SlotWeights<'a> {
    pages: &'a [Aligned],
    page_shift: u32,
    offset: usize,
    slot_bytes: usize,
    pub dtype: DType,
}

impl<'a> SlotWeights<'a> {
    /// The runs of ascending `slots` that share a page.
    #[inline(always)]
    pub fn runs<'s>(&self, mut slots: &'s [u32]) -> impl Iterator<Item = &'s [u32]> + use<'s> {
        let shift = self.page_shift;
        std::iter::from_fn(move || {
            let page = slots.first()? >> shift;
            slots.split_off(..slots.partition_point(|slot| slot >> shift == page))
        })
    }

    /// The page of a slot.
    #[inline(always)]
    pub fn page(&self, slot: u32) -> Page<'a> {
        let bytes = bytemuck::cast_slice(self.pages[slot as usize >> self.page_shift].values());
        Page { bytes: &bytes[self.offset..], mask: (1 << self.page_shift) - 1, slot_bytes: self.slot_bytes }
    }

    /// How many agents ahead to prefetch, so that the wait for memory is over when their turn comes.
    #[inline(always)]
    pub fn lead(&self) -> usize {
        2048usize.div_ceil(self.slot_bytes).min(8)
    }

    #[inline(always)]
    pub fn lines(&self, slot: u32) -> Lines {
        Lines { next: self.page(slot).address(slot), left: self.slot_bytes / LINE }
    }

    #[inline(always)]
    pub fn prefetch(&self, slot: u32) {
        let start = self.page(slot).address(slot);
        (0..self.slot_bytes).step_by(LINE).for_each(|line| prefetch(start.wrapping_add(line)));
    }
}

/// One parameter in the slots of one page.
#[derive(Clone, Copy)]
pub struct Page<'a> {
    bytes: &'a [u8],
    mask: u32,
    slot_bytes: usize,
}

impl<'a> Page<'a> {
    /// From a slot's first value to the end of the page.
    #[inline(always)]
    pub fn bytes(self, slot: u32) -> &'a [u8] {
        &self.bytes[(slot & self.mask) as usize * self.slot_bytes..]
    }

    /// Panics unless this many bytes can be read from the address of any slot.
    #[inline(always)]
    pub fn holding(self, bytes: usize) -> Self {
        assert!(self.mask as usize * self.slot_bytes + bytes <= self.bytes.len());
        self
    }

    #[inline(always)]
    pub fn address(self, slot: u32) -> *const u8 {
        self.bytes.as_ptr().wrapping_add((slot & self.mask) as usize * self.slot_bytes)
    }
}

/// The parameters that lie in the pages, with their indices.
pub fn paged(program: &Program) -> impl Iterator<Item = (usize, &Parameter)> {
    program.used_parameters().filter(|(_, parameter)| parameter.wiring().is_none())
}

pub struct Store {
    source: Source,
    /// Indexed like the program's parameters.
    packings: Vec<Packing>,
    plain: Vec<Option<Tensor>>,
    pages: Vec<Aligned>,
    /// A page has `1 << page_shift` slots.
    page_shift: u32,
    /// That of a page of the full size.
    max_page_shift: u32,
    /// The bytes of one set of weights.
    pub genome_bytes: usize,
    /// They take no room in the pages.
    pub wirings: WiringStore,
}

impl Store {
    /// `panel` is the number of rows in a panel of a shared matrix: a power of two, at least [`LANES`].
    pub fn new(program: &Program, source: Source, panel: usize) -> Result<Self> {
        program.require_source(source)?;
        let source = if source == Source::Own { source } else { Source::Shared };
        let genome_bytes = program.weight_bytes();
        let page_slots = if source == Source::Own { PAGE_BYTES / genome_bytes.max(1) } else { 1 };
        let max_page_shift = page_slots.clamp(1, 1 << 16).ilog2();
        let mut packings = vec![Packing::default(); program.parameters.len()];
        // By parameter: whether it is read packed, and whether as it is.
        let mut uses = vec![[false; 2]; packings.len()];
        for step in program.steps.iter().filter(|step| !matches!(step.operation, Operation::Project(_))) {
            let is_plain = step.operation == Operation::Product && source == Source::Shared;
            for (position, id) in step.parameters.iter().enumerate() {
                uses[id.index()][usize::from(is_plain && position == 0)] = true;
            }
        }
        for (index, parameter) in paged(program) {
            let ([rows, columns], dtype) = (parameter.matrix(), parameter.dtype);
            let (pitch, panel_shift) = match source {
                Source::Own => (rows, ONE_PANEL),
                _ if dtype.is_quantized() => (PANEL, PANEL.ilog2()),
                _ => (rows.next_multiple_of(LANES).min(panel), panel.ilog2()),
            };
            let (panel_length, [is_packed, is_plain]) = (pitch * columns, uses[index]);
            let slot_bytes = if is_packed { dtype.bytes(rows.div_ceil(pitch) * panel_length) } else { 0 };
            packings[index] =
                Packing { dtype, offset: 0, slot_bytes, pitch, panel_shift, panel_length, is_plain };
        }
        let (plain, pages) = (vec![None; packings.len()], Vec::new());
        let wirings = WiringStore::new(program, source == Source::Shared);
        let mut store =
            Self { source, packings, plain, pages, page_shift: 0, max_page_shift, genome_bytes, wirings };
        if source == Source::Shared {
            memory::require(store.page_bytes(0), "the packed weights")?;
            store.reserve(1)?;
        }
        Ok(store)
    }

    #[inline(always)]
    pub fn is_shared(&self) -> bool {
        self.source == Source::Shared
    }

    /// The bytes of each parameter in a page of `1 << shift` slots.
    fn spans(&self, shift: u32) -> impl Iterator<Item = usize> {
        self.packings.iter().map(move |packing| (packing.slot_bytes << shift).next_multiple_of(LINE))
    }

    fn page_bytes(&self, shift: u32) -> usize {
        self.spans(shift).sum::<usize>() + SLACK_BYTES
    }

    fn shift_for(&self, slots: usize) -> u32 {
        slots.next_power_of_two().ilog2().clamp(self.page_shift, self.max_page_shift)
    }

    /// The bytes that a pool lacks for `slots`.
    pub fn lack(&self, slots: usize) -> usize {
        if self.is_shared() || slots <= self.pages.len() << self.page_shift {
            return 0;
        }
        let shift = self.shift_for(slots);
        let kept = if shift == self.page_shift { self.pages.len() } else { 0 };
        (slots.div_ceil(1 << shift) - kept).saturating_mul(self.page_bytes(shift))
    }

    pub fn reserve(&mut self, slots: usize) -> Result<()> {
        let slots = if self.is_shared() { 1 } else { slots };
        self.wirings.reserve(slots);
        while self.pages.len() << self.page_shift < slots {
            let shift = self.shift_for(slots);
            let mut page = Aligned::zeroed(self.page_bytes(shift) / 4, "the weights")?;
            if slots * self.genome_bytes >= HUGE_BYTES {
                memory::prefer_huge_pages(bytemuck::cast_slice_mut(page.values_mut()));
            }
            if self.pages.is_empty() || shift > self.page_shift {
                self.lay_out(shift, &mut page);
            }
            self.pages.push(page);
        }
        Ok(())
    }

    /// Makes `page`, of `1 << shift` slots, the successor of the only page, and copies what that holds.
    fn lay_out(&mut self, shift: u32, page: &mut Aligned) {
        let (old, spans, mut offset) = (self.pages.pop(), Vec::from_iter(self.spans(shift)), 0);
        let target: &mut [u8] = bytemuck::cast_slice_mut(page.values_mut());
        for (packing, span) in self.packings.iter_mut().zip(spans) {
            if let Some(old) = &old {
                let (source, length): (&[u8], _) =
                    (bytemuck::cast_slice(old.values()), packing.slot_bytes << self.page_shift);
                target[offset..][..length].copy_from_slice(&source[packing.offset..][..length]);
            }
            (packing.offset, offset) = (offset, offset + span);
        }
        self.page_shift = shift;
    }

    /// The page of a slot, and where a parameter starts in it.
    #[inline(always)]
    fn locate(&self, parameter: usize, slot: u32) -> (usize, usize) {
        let (slot, packing) = (if self.is_shared() { 0 } else { slot as usize }, &self.packings[parameter]);
        (slot >> self.page_shift, packing.offset + (slot & ((1 << self.page_shift) - 1)) * packing.slot_bytes)
    }

    #[inline(always)]
    pub fn matrix(&self, parameter: usize, slot: u32) -> Matrix<'_> {
        let (page, start) = self.locate(parameter, slot);
        let bytes: &[u8] = bytemuck::cast_slice(self.pages[page].values());
        Matrix { bytes: &bytes[start..], packing: &self.packings[parameter] }
    }

    /// The shared matrix of a product that reads it as it is.
    pub fn plain(&self, parameter: usize) -> Option<&Tensor> {
        self.plain[parameter].as_ref()
    }

    /// With shared weights, every slot has the same values.
    #[inline(always)]
    pub fn slot_weights(&self, parameter: usize) -> SlotWeights<'_> {
        let Packing { dtype, offset, slot_bytes, .. } = self.packings[parameter];
        let (page_shift, slot_bytes) = if self.is_shared() { (31, 0) } else { (self.page_shift, slot_bytes) };
        SlotWeights { pages: &self.pages, page_shift, offset, slot_bytes, dtype }
    }

    fn bytes_mut(&mut self, parameter: usize, slot: u32) -> &mut [u8] {
        let (page, start) = self.locate(parameter, slot);
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(self.pages[page].values_mut());
        &mut bytes[start..][..self.packings[parameter].slot_bytes]
    }

    /// Borrows the pool for a function that says where a parameter lies in a slot. Threads can then work on
    /// different slots of one page.
    pub fn places(&mut self) -> impl Fn(usize, u32) -> *mut [u8] + Sync {
        assert!(!self.is_shared(), "only own genomes have a place for each slot");
        let start = |page: &mut Aligned| AtomicPtr::new(page.values_mut().as_mut_ptr().cast::<u8>());
        let (starts, store): (Vec<_>, &Self) = (self.pages.iter_mut().map(start).collect(), self);
        move |parameter, slot| {
            let (page, start) = store.locate(parameter, slot);
            let start = starts[page].load(Relaxed).wrapping_add(start);
            std::ptr::slice_from_raw_parts_mut(start, store.packings[parameter].slot_bytes)
        }
    }

    /// Packs the shared values of one parameter.
    pub fn set_shared(&mut self, index: usize, parameter: &Parameter, tensor: &Tensor) {
        /// Below this, waking other threads takes longer than packing.
        const PARALLEL_BYTES: usize = 1 << 20;
        let Packing { dtype, pitch, panel_length, slot_bytes, is_plain, .. } = self.packings[index];
        self.plain[index] = is_plain.then(|| tensor.clone());
        if slot_bytes == 0 {
            return;
        }
        let [_, columns] = parameter.matrix();
        let pack = |(panel, rows): (&mut [u8], &[u8])| match dtype.blocks() {
            Some(blocks) => blocks.interleave(rows, panel),
            None => {
                dtype.transpose(rows, panel, [rows.len() / dtype.bytes(columns), columns], [columns, pitch])
            }
        };
        let (target, source, size) = (self.bytes_mut(index, 0), tensor.contents(), dtype.bytes(panel_length));
        if source.len() < PARALLEL_BYTES {
            target.chunks_mut(size).zip(source.chunks(size)).for_each(pack);
        } else {
            target.par_chunks_mut(size).zip(source.par_chunks(size)).for_each(pack);
        }
    }

    /// Packs one tensor into each of this many first slots of a pool.
    pub fn broadcast(&mut self, index: usize, parameter: &Parameter, tensor: &Tensor, slots: usize) {
        let ([rows, columns], mut packed) = (parameter.matrix(), vec![0; tensor.byte_len()]);
        parameter.dtype.transpose(&tensor.contents(), &mut packed, [rows, columns], [columns, rows]);
        (0..slots as u32).for_each(|slot| self.bytes_mut(index, slot).copy_from_slice(&packed));
    }

    pub fn write_genomes(&mut self, level: Level, program: &Program, slots: &[u32], genomes: &[f32]) {
        for (index, parameter) in paged(program) {
            let ([rows, columns], dtype) = (parameter.matrix(), parameter.dtype);
            let mut encoded = vec![0; dtype.bytes(rows * columns)];
            for (&slot, genome) in slots.iter().zip(genomes.chunks(program.genome_length())) {
                let genes = &genome[parameter.genes.clone()];
                if dtype == DType::F32 {
                    let packed = bytemuck::cast_slice_mut(self.bytes_mut(index, slot));
                    dispatch!(level, simd => transpose(simd, genes, packed, [rows, columns]));
                    continue;
                }
                dtype.encode(genes, &mut encoded);
                dtype.transpose(&encoded, self.bytes_mut(index, slot), [rows, columns], [columns, rows]);
            }
        }
    }

    pub fn read_genomes(&self, level: Level, program: &Program, slots: &[u32], genomes: &mut [f32]) {
        for (index, parameter) in paged(program) {
            let ([rows, columns], dtype) = (parameter.matrix(), parameter.dtype);
            let mut encoded = vec![0; dtype.bytes(rows * columns)];
            for (&slot, genome) in slots.iter().zip(genomes.chunks_mut(program.genome_length())) {
                let (packed, genes) = (self.matrix(index, slot).bytes, &mut genome[parameter.genes.clone()]);
                if dtype == DType::F32 {
                    dispatch!(level, simd => transpose(simd, bytemuck::cast_slice(packed), genes, [columns, rows]));
                    continue;
                }
                dtype.transpose(packed, &mut encoded, [columns, rows], [rows, columns]);
                dtype.decode(&encoded, genes);
            }
        }
    }
}
