//! Sharing a device with Bevy's renderer.
//!
//! The renderer opens its device when its plugin finishes, and another when it recovers from a loss. Each becomes the world's
//! [`Hardware`]. The renderer has a thread of its own, which holds our submissions back whenever it may configure a surface.

use bevy_app::App;
use bevy_ecs::prelude::*;
use bevy_render::{
    Render, RenderApp, RenderSystems,
    renderer::{RenderDevice, RenderQueue},
    view::prepare_windows,
};
use neurula_runtime::SubmissionGate;
use neurula_systems::HardwareInternals;

use crate::Hardware;

/// It serves every device that the renderer opens.
#[derive(Resource, Default)]
struct SharedGate(SubmissionGate);

/// Has the world follow the renderer's device, unless the user has chosen another GPU or none.
pub fn share_device(app: &mut App) {
    let (is_first, gate) = (!app.world().contains_resource::<SharedGate>(), SubmissionGate::default());
    let Some(renderer) = app.get_sub_app_mut(RenderApp).filter(|_| is_first) else { return };
    let set_shut = |is_shut: bool| {
        let gate = gate.clone();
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
    // The queue is inserted after its device. Comparing devices would not do: those of two instances can be equal.
    app.insert_resource(SharedGate(gate));
    app.add_observer(|_: On<'_, '_, Insert<RenderQueue>>, mut commands: Commands<'_, '_>| {
        commands.queue(follow_device)
    });
    follow_device(app.world_mut());
}

/// Moves the world to the renderer's device, if that has one by now.
fn follow_device(world: &mut World) {
    let (Some(device), Some(queue), Some(hardware)) = (
        world.get_resource::<RenderDevice>(),
        world.get_resource::<RenderQueue>(),
        world.get_resource::<Hardware>().filter(|hardware| hardware.devices().follows_a_renderer()),
    ) else {
        return;
    };
    let (device, queue, gate) =
        (device.wgpu_device().clone(), wgpu::Queue::clone(queue), world.resource::<SharedGate>().0.clone());
    match hardware.devices().clone().with_renderer(device, queue, gate) {
        Ok(devices) => world.insert_resource(Hardware::of(devices)),
        Err(error) => tracing::error!("neurula cannot use the renderer's device: {error}"),
    }
}
