//! Wiping the rows of dead agents from a resident buffer.
//!
//! A resident input or output stays on the device between ticks, so a reused row would still hold its last agent's
//! numbers. A small shader zeroes the listed rows, a workgroup for each, and only the list is uploaded.

use neurula_tensor::Result;

use crate::device::{Gpu, MAX_WORKGROUPS, buffers::uniform, dispatch_queue::Dispatch};

impl Gpu {
    /// Adds the zeroing of `rows`, each of `width` numbers, to the dispatch queue.
    pub fn clear_rows(&self, buffer: &wgpu::Buffer, rows: &[u32], width: usize) -> Result<()> {
        rows.chunks(MAX_WORKGROUPS).try_for_each(|rows| {
            self.checked(|| {
                let (uniforms, list) =
                    (self.uniforms(1)?, self.storage("the rows", size_of_val(rows) as u64)?);
                // Nothing in the dispatch queue uses these, so the writes may overtake it.
                self.raw_queue.write_buffer(&uniforms, 0, bytemuck::cast_slice(&uniform(&[width])));
                self.raw_queue.write_buffer(&list, 0, bytemuck::cast_slice(rows));
                // The layout's other bindings are not used.
                let groups = vec![
                    self.bind(0, &[&uniforms, &list, &list, buffer, buffer]),
                    self.bind(1, &[buffer, &list, &list, &list]),
                ];
                let pipeline = self.pipeline_of("exec/clear")?;
                self.enqueue([Dispatch {
                    work: 0.0,
                    probe: None,
                    pipeline,
                    groups,
                    offset: Some(0),
                    workgroups: [rows.len() as u32, 1, 1],
                }])
            })
        })
    }
}
