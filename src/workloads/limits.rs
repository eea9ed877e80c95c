//! A device's read bandwidth and its peak arithmetic rate, which bound every other workload.
//!
//! Both are measured, by tests that each backend supplies, and together they make the roofline. A workload's bytes and
//! arithmetic each imply a least time, and it is reported as a share of the limit that implies the longer.

use neurula_systems::HardwareInternals;
use neurula_tensor::{Limit, LimitTest};

use super::{Load, Setting, Trial};
use crate::{Backend, DType, Hardware, Result};

pub struct LimitTrial {
    test: LimitTest,
    limit: Limit,
    hardware: Hardware,
    backend: Backend,
}

impl LimitTrial {
    pub fn new(limit: Limit, setting: &Setting) -> Result<Self> {
        let (hardware, backend) = (setting.hardware.clone(), setting.backend());
        Ok(Self {
            test: hardware.enter(|| hardware.devices().device(backend)?.limit_test(limit))?,
            limit,
            hardware,
            backend,
        })
    }

    fn run(&mut self) -> Result<f64> {
        self.hardware.enter(&mut self.test.run)
    }
}

impl Trial for LimitTrial {
    fn call(&mut self) -> Result<()> {
        self.run().map(drop)
    }

    fn relative_error(&mut self) -> Result<f64> {
        Ok((self.run()? / self.test.expected - 1.0).abs())
    }

    fn tolerance(&self) -> f64 {
        0.0
    }

    fn backend(&self) -> Backend {
        self.backend
    }

    fn load(&self) -> Load {
        let [bytes, flops] = [Limit::Reading, Limit::Arithmetic]
            .map(|limit| if limit == self.limit { self.test.amount } else { 0.0 });
        Load { parameters: 0, dtype: DType::F32, bytes, flops }
    }
}

/// Bytes, and operations in f32, that a device gets through in a second.
#[derive(Clone, Copy, Debug)]
pub struct Roofline {
    pub bytes: f64,
    pub flops: f64,
}

impl Roofline {
    /// The median of a few calls of each of the two workloads.
    pub fn measure(setting: &Setting) -> Result<Self> {
        let [bytes, flops] = [Limit::Reading, Limit::Arithmetic].map(|limit| {
            let mut trial = LimitTrial::new(limit, setting)?;
            let mut times = (0..5).map(|_| trial.time(1)).collect::<Result<Vec<_>>>()?;
            times.sort_unstable_by(f64::total_cmp);
            Result::<_>::Ok(trial.test.amount / times[2])
        });
        Ok(Self { bytes: bytes?, flops: flops? })
    }

    /// The limit that `load` comes closer to, and the share of it that it reaches in `seconds`.
    pub fn place(&self, load: &Load, seconds: f64) -> (&'static str, f64) {
        let [reading, arithmetic] =
            [load.bytes / self.bytes, load.flops / self.flops].map(|least| least / seconds);
        if reading >= arithmetic { ("read bandwidth", reading) } else { ("arithmetic rate", arithmetic) }
    }
}
