//! Sums over a generation, in a fixed order: chunks of its members side by side, and then the chunks.
//!
//! Each chunk writes a row of partial sums, a second dispatch adds the rows, and only the totals are read back. No
//! atomics are used, so the rounding does not depend on how workgroups are scheduled. The caller supplies the launches
//! that fill the rows.

use neurula_tensor::{Pending, Recorder, Result, Variation};

use super::job::{Job, Kernel, Launch, Launcher};
use crate::device::{
    Gpu,
    readback::{Readback, Spares, end_to_end},
};

/// The columns that a workgroup of `totals.wgsl` adds up.
const TOTALS_COLUMNS: usize = 16;
/// Fewer members are not worth a chunk, and more chunks take longer to add up than they save.
const MIN_CHUNK: usize = 16;
const MAX_CHUNKS: usize = 512;
/// The most numbers in the partial sums of all chunks.
const MAX_PARTIALS: usize = 1 << 22;
/// A software GPU cuts longer loops short. A member takes up to nine iterations.
const MAX_SOFTWARE_CHUNK: usize = 4096;

/// Runs the dispatches whose results go to the host.
pub struct Summer {
    pub launcher: Launcher,
    /// A row for each chunk.
    partials: wgpu::Buffer,
    totals: wgpu::Buffer,
    pub spares: Spares,
}

impl Summer {
    pub fn new(gpu: &Gpu, recorder: &Recorder) -> Result<Self> {
        let [partials, totals] = [gpu.storage("partial sums", 0)?, gpu.storage("sums", 0)?];
        Ok(Self { launcher: Launcher::new(gpu, recorder)?, partials, totals, spares: Spares::default() })
    }

    /// The most sums in one trip.
    pub fn max_length(&self) -> usize {
        MAX_PARTIALS.min(self.launcher.gpu.limit as usize / 4)
    }

    /// The members in a chunk, if `count` add to `length` sums, and the buffer for all the chunks' sums.
    pub fn chunked(&mut self, count: usize, length: usize) -> Result<(usize, wgpu::Buffer)> {
        let (gpu, chunks) = (&self.launcher.gpu, (self.max_length() / length).clamp(1, MAX_CHUNKS));
        let chunk = count
            .div_ceil(chunks)
            .clamp(MIN_CHUNK, if gpu.is_software() { MAX_SOFTWARE_CHUNK } else { usize::MAX });
        gpu.grow(&mut self.partials, "a generation's partial sums", 4 * length * count.div_ceil(chunk))?;
        Ok((chunk, self.partials.clone()))
    }

    /// Runs `launches`, which write `length` sums for each of some chunks, and starts to read the totals. They are followed
    /// by the bytes of `extra`, a buffer with an offset and a length. The read comes with the number of its values.
    pub fn totals(
        &mut self,
        (variation, blocks): (&Variation, &wgpu::Buffer),
        mut launches: Vec<Launch>,
        [chunks, length]: [usize; 2],
        extra: Option<(&wgpu::Buffer, u64, u64)>,
    ) -> Result<(Pending, usize)> {
        if chunks > 1 {
            self.launcher.gpu.grow(&mut self.totals, "a generation's sums", 4 * length)?;
            launches.push(Launch {
                kernel: Kernel::Totals,
                job: Job { members: chunks, row_length: length, ..Job::default() },
                workgroups: length.div_ceil(TOTALS_COLUMNS),
                input: self.partials.clone(),
                output: self.totals.clone(),
            });
        }
        let totals = if chunks > 1 { &self.totals } else { &self.partials }.clone();
        let ranges = Vec::from_iter([(&totals, 0, 4 * length as u64)].into_iter().chain(extra));
        let copy = self.start_read((variation, blocks), &launches, &ranges)?;
        let values = copy.bytes / 4;
        Ok((end_to_end(vec![copy], &self.spares), values))
    }

    /// Submits the dispatch queue and `launches`, and starts to read byte ranges of buffers, end to end.
    pub fn start_read(
        &mut self,
        (variation, blocks): (&Variation, &wgpu::Buffer),
        launches: &[Launch],
        ranges: &[(&wgpu::Buffer, u64, u64)],
    ) -> Result<Readback> {
        let dispatches = self.launcher.dispatches(variation, blocks, launches)?;
        Readback::after(&self.launcher.gpu, dispatches, ranges, self.spares.take())
    }
}
