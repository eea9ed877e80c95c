//! Sharing a device with Bevy's renderer.
//!
//! The renderer opens its device when its plugin finishes, and another when it recovers from a loss. Each becomes the world's
//! [`Hardware`]. The renderer has a thread of its own, which holds our submissions back whenever it may configure a surface.

use bevy_app::{App, First};
use bevy_ecs::prelude::*;
use bevy_render::{
    Render, RenderApp, RenderSystems,
    renderer::{RenderDevice, RenderQueue},
    view::prepare_windows,
};
use neurula_runtime::SubmissionGate;
use neurula_systems::HardwareInternals;

use crate::Hardware;

/// A world has it if neurula follows the renderer.
#[derive(Resource, Default)]
struct SharedDevice {
    gate: SubmissionGate,
    device: Option<wgpu::Device>,
}

/// Does nothing without a renderer, or if the user has chosen the GPU or none.
pub fn share_device(app: &mut App) {
    let is_free =
        app.world().get_resource::<Hardware>().is_some_and(|hardware| hardware.devices().finds_its_gpu());
    let (is_first, shared) = (!app.world().contains_resource::<SharedDevice>(), SharedDevice::default());
    let Some(renderer) = app.get_sub_app_mut(RenderApp).filter(|_| is_free && is_first) else { return };
    let set_shut = |is_shut: bool| {
        let gate = shared.gate.clone();
        move || gate.set_shut(is_shut)
    };
    // It configures a surface that turns out to be outdated.
    let around_windows = (set_shut(true).before(prepare_windows), set_shut(false).after(prepare_windows));
    renderer.add_systems(Render, around_windows.in_set(RenderSystems::PrepareViews));
    // Apple's systems have this on the main thread, where it cannot overlap a tick, and could not run while one waits.
    #[cfg(not(any(target_os = "macos", target_os = "ios")))]
    {
        use bevy_render::view::{create_surfaces, need_surface_configuration};
        let shut = set_shut(true).run_if(need_surface_configuration).after(RenderSystems::ExtractCommands);
        renderer.add_systems(Render, shut.before(create_surfaces));
    }
    app.insert_resource(shared).add_systems(First, follow_device);
    follow_device(app.world_mut());
}

/// Moves the world to the renderer's device, if that is new.
pub fn follow_device(world: &mut World) {
    let (Some(shared), Some(device), Some(queue), Some(hardware)) = (
        world.get_resource::<SharedDevice>(),
        world.get_resource::<RenderDevice>().map(RenderDevice::wgpu_device),
        world.get_resource::<RenderQueue>(),
        world.get_resource::<Hardware>(),
    ) else {
        return;
    };
    if shared.device.as_ref() == Some(device) {
        return;
    }
    let (device, queue) = (device.clone(), wgpu::Queue::clone(queue));
    match hardware.devices().clone().with_renderer(device.clone(), queue, shared.gate.clone()) {
        Ok(devices) => world.insert_resource(Hardware::of(devices)),
        Err(error) => tracing::error!("neurula cannot use the renderer's device: {error}"),
    }
    world.resource_mut::<SharedDevice>().device = Some(device);
    world.flush();
}
