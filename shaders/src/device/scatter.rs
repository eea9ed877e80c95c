//! Writes that keep their place in the dispatch queue.
//!
//! An edit of the agent table, or the wiping of a dead agent's row, must come after the ticks that wait and before the
//! next. Each is therefore a dispatch of a small shader, and forces no submission.

use neurula_tensor::Result;

use super::{Gpu, dispatch_queue::Dispatch, grid};

/// As in `exec/scatter.wgsl`.
const WORKGROUP: usize = 64;

impl Gpu {
    /// Copies `bytes` to `offset` in a storage buffer, after the dispatch queue. Only many bytes submit that.
    pub(crate) fn write_in_turn(&self, buffer: &wgpu::Buffer, offset: u64, bytes: &[u8]) -> Result<()> {
        if bytes.is_empty() || bytes.len() >= self.max_data() || !self.has_queued() {
            return self.write(buffer, offset, bytes);
        }
        let mut record = vec![(offset / 4) as u32; 1 + bytes.len() / 4];
        bytemuck::cast_slice_mut(&mut record[1..]).copy_from_slice(bytes);
        self.scatter(buffer, bytes.len() / 4, &record)
    }

    /// Adds the writing of `records` to the dispatch queue. Each is an offset in words, and then `width` words for there.
    pub(crate) fn scatter(&self, buffer: &wgpu::Buffer, width: usize, records: &[u32]) -> Result<()> {
        self.enqueue_scatter(buffer, [width, 1 + width], records)
    }

    /// Adds the zeroing of `rows`, each of `width` numbers, to the dispatch queue.
    pub fn clear_rows(&self, buffer: &wgpu::Buffer, rows: &[u32], width: usize) -> Result<()> {
        self.enqueue_scatter(buffer, [width, 1], &Vec::from_iter(rows.iter().map(|row| row * width as u32)))
    }

    fn enqueue_scatter(
        &self,
        buffer: &wgpu::Buffer,
        [width, stride]: [usize; 2],
        records: &[u32],
    ) -> Result<()> {
        if records.is_empty() {
            return Ok(());
        }
        self.checked(|| {
            let (pipeline, buffers) = (self.pipeline_of("exec/scatter")?, self.data_buffers()?);
            let (data, [first, second]) = (&buffers.data, &buffers.unused);
            let groups =
                [self.bind(0, &[data, data, data, buffer, first]), self.bind(1, &[second, data, data, data])];
            records.chunks(self.max_data() / stride * stride).try_for_each(|records| {
                let count = records.len() / stride;
                let dispatch = Dispatch::new(&pipeline, &groups, grid((count * width).div_ceil(WORKGROUP)));
                self.enqueue_with(&[count, width, stride].map(|field| field as u32), records, [dispatch])
            })
        })
    }
}
