//! Choosing between WebGPU and the CPU.

use neurula::{prelude::*, wgpu::DeviceType};
use wasm_bindgen::prelude::*;

/// What the brains run on.
#[wasm_bindgen]
pub struct Device {
    hardware: Hardware,
    backend: Backend,
    reason: &'static str,
}

#[wasm_bindgen]
impl Device {
    /// `wanted` is "cpu", "gpu", or "auto" for a real GPU if there is one.
    pub async fn open(wanted: String) -> Result<Self, JsError> {
        let cpu =
            |reason| Self { hardware: Hardware::default().without_gpu(), backend: Backend::Cpu, reason };
        if wanted == "cpu" {
            return Ok(cpu(""));
        }
        let Ok(hardware) = Hardware::default().request_gpu().await else {
            return Ok(cpu(", because this browser offers no WebGPU"));
        };
        let is_software = hardware.wgpu()?.0.adapter_info().device_type == DeviceType::Cpu;
        if is_software && wanted != "gpu" {
            return Ok(cpu(", because this browser only emulates WebGPU"));
        }
        let reason = if is_software { ", which this browser emulates" } else { "" };
        Ok(Self { hardware, backend: Backend::Gpu, reason })
    }

    /// Which it is, and why, as the end of a sentence.
    pub fn description(&self) -> String {
        format!(
            "{}{}",
            if self.backend == Backend::Gpu { "WebGPU" } else { "one core of the CPU" },
            self.reason
        )
    }

    /// Ends when the next tick can begin.
    pub async fn ready(&self) {
        self.hardware.ready().await;
    }
}

impl Device {
    pub fn hardware(&self) -> Hardware {
        self.hardware.clone()
    }

    pub fn backend(&self) -> Backend {
        self.backend
    }
}
