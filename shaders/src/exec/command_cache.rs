//! Keeping the device busy through a run of many dispatches.
//!
//! The host takes more than half as long over a small dispatch as the device does. In decoding, each run has the
//! dispatches of the one before, so the next is recorded while the device works on this one. Any other goes in parts.

use neurula_tensor::Result;

use crate::device::{
    Gpu,
    dispatch_queue::{Dispatch, submissions},
};

/// The dispatches in one part. The host takes as long over so many as the device does at the least.
const PART: usize = 32;

/// The dispatches of the last run and, if that was long and repeated the one before, their commands once more.
#[derive(Default)]
pub struct CommandCache {
    dispatches: Vec<Dispatch>,
    commands: Option<wgpu::CommandBuffer>,
}

impl CommandCache {
    /// Submits `encoder` and then `dispatches`, but may leave the last part in the encoder that it returns.
    pub fn start(
        &mut self,
        gpu: &Gpu,
        mut encoder: wgpu::CommandEncoder,
        dispatches: &[Dispatch],
    ) -> Result<wgpu::CommandEncoder> {
        if let Some(commands) = self.commands.take().filter(|_| self.is_of(dispatches)) {
            gpu.submit_commands([encoder.finish(), commands])?;
            return Ok(gpu.encoder());
        }
        for (index, part) in submissions(dispatches, PART, gpu.max_work).enumerate() {
            if index > 0 {
                gpu.submit_commands([std::mem::replace(&mut encoder, gpu.encoder()).finish()])?;
            }
            gpu.record(&mut encoder, part);
        }
        Ok(encoder)
    }

    /// Takes note of a run that is under way.
    pub fn follow(&mut self, gpu: &Gpu, dispatches: Vec<Dispatch>) {
        let is_one_submission = || submissions(&dispatches, usize::MAX, gpu.max_work).nth(1).is_none();
        self.commands =
            (dispatches.len() > PART && is_one_submission() && self.is_of(&dispatches)).then(|| {
                let mut encoder = gpu.encoder();
                gpu.record(&mut encoder, &dispatches);
                encoder.finish()
            });
        self.dispatches = dispatches;
    }

    /// A run that is timed is like no other.
    fn is_of(&self, dispatches: &[Dispatch]) -> bool {
        let is_same = |(a, b): (&Dispatch, &Dispatch)| {
            (&a.pipeline, &a.groups, a.offset, a.workgroups)
                == (&b.pipeline, &b.groups, b.offset, b.workgroups)
                && b.probe.is_none()
        };
        self.dispatches.len() == dispatches.len() && self.dispatches.iter().zip(dispatches).all(is_same)
    }
}
