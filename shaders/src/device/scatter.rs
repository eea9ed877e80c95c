//! Writes that keep their place in the dispatch queue.
//!
//! An edit of the agent table, or the wiping of a dead agent's row, must come after the ticks that wait and before the
//! next. Each is therefore a dispatch of a small shader, and forces no submission.

use neurula_tensor::Result;

use super::{Gpu, dispatch_queue::Dispatch, grid};

/// As in `exec/scatter.wgsl` and the shaders of `storage/`.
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
            let data = self.data_buffers()?.data;
            records.chunks(self.max_data() / stride * stride).try_for_each(|records| {
                let count = records.len() / stride;
                self.enqueue_pass(
                    "exec/scatter",
                    (&[count, width, stride], records),
                    count * width,
                    [&data, buffer],
                )
            })
        })
    }

    /// Adds a shader that reads a `source` and writes a `target` to the dispatch queue. Its `fields` and `data` are as in
    /// [`Gpu::enqueue_with`].
    pub(crate) fn enqueue_pass(
        &self,
        template: &str,
        (fields, data): (&[usize], &[u32]),
        threads: usize,
        [source, target]: [&wgpu::Buffer; 2],
    ) -> Result<()> {
        let buffers = self.data_buffers()?;
        let (any, [first, second]) = (&buffers.data, &buffers.unused);
        let groups =
            [self.bind(0, &[any, source, any, target, first]), self.bind(1, &[second, any, any, any])];
        let dispatch =
            Dispatch::new(&self.pipeline_of(template)?, &groups, grid(threads.div_ceil(WORKGROUP)));
        self.enqueue_with(&Vec::from_iter(fields.iter().map(|&field| field as u32)), data, [dispatch])
    }
}
