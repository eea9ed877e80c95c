//! `neurula devices`
//!
//! It lists the CPU with its instruction set and threads, and then each GPU adapter, marking those that are software.
//! `bench` and `evolve` take the name of their device from here.

use std::io::Write;

use neurula_tensor::platform::processor;
use serde::Serialize;

use crate::{
    Backend, Hardware, Result,
    cli::{print_json, table},
};

/// List the processor and the GPUs. Of the GPUs, the first is used
#[derive(clap::Args)]
#[command(after_help = "Examples:
  neurula devices
  neurula devices --json")]
pub struct Devices {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Device {
    backend: String,
    name: String,
    details: String,
    /// `--backend auto` never picks a software GPU.
    software: bool,
}

impl Devices {
    pub fn run(self, out: &mut dyn Write) -> Result<()> {
        let hardware = Hardware::default();
        let details = format!("{}, {} threads", hardware.instruction_set(), hardware.thread_count());
        let cpu = Device { backend: Backend::Cpu.to_string(), name: processor(), details, software: false };
        let devices: Vec<_> = std::iter::once(cpu).chain(gpus()).collect();
        if self.json {
            return print_json(out, &serde_json::json!({ "devices": devices }));
        }
        let alone = devices.len() == 1;
        table::write(
            out,
            ["backend", "device", "details"],
            3,
            devices.into_iter().map(|d| [d.backend, d.name, d.details]),
        )?;
        if alone {
            writeln!(out, "\nNo GPU was found.")?;
        }
        Ok(())
    }
}

/// The name of the device behind `backend`.
pub fn name(hardware: &Hardware, backend: Backend) -> String {
    match backend {
        Backend::Gpu => gpus().into_iter().next().map_or_else(String::new, |gpu| gpu.name),
        _ => format!("{} ({}, {} threads)", processor(), hardware.instruction_set(), hardware.thread_count()),
    }
}

#[cfg(feature = "gpu")]
fn gpus() -> Vec<Device> {
    let describe = |adapter: crate::wgpu::Adapter| {
        let info = adapter.get_info();
        let software = info.device_type == crate::wgpu::DeviceType::Cpu;
        let mebibytes = adapter.limits().max_storage_buffer_binding_size.div_ceil(1 << 20);
        let note = if software { ", software: used only when pinned" } else { "" };
        let details = format!("{:?}, bindings of {mebibytes} MiB{note}", info.backend);
        Device { backend: Backend::Gpu.to_string(), name: info.name, details, software }
    };
    Hardware::adapters().into_iter().map(describe).collect()
}

#[cfg(not(feature = "gpu"))]
fn gpus() -> Vec<Device> {
    Vec::new()
}
