//! Grazers evolve in a window. Their brains run on the device that draws them.
//!
//! `cargo run --release --ignore-rust-version`, in this folder. Click a grazer to see its brain at work. `R` goes back two
//! seconds or more, `M` gives everyone a new sense, and `L` loses the device on purpose, to show the way back from that.

mod pasture;
mod view;

use std::{
    collections::VecDeque,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use bevy::{
    input::common_conditions::input_just_pressed,
    prelude::*,
    render::{
        Render, RenderApp, RenderStartup, RenderSystems,
        error_handler::{ErrorType, RenderErrorHandler, RenderErrorPolicy},
        render_resource::PollType,
        renderer::RenderDevice,
        view::SurfaceData,
    },
    time::common_conditions::on_timer,
};
use neurula::{Frame, Hardware, NeuralDiagnosticsPlugin, NeuralPlugin, NeuralSystems, dna::Migration};

use crate::pasture::{Body, Incubation, Pasture};

/// The recent past, the latest last.
#[derive(Resource, Default)]
struct History(VecDeque<(Frame, Pasture)>);

static SHOULD_LOSE_DEVICE: AtomicBool = AtomicBool::new(false);

fn main() -> AppExit {
    let every_two_seconds = on_timer(std::time::Duration::from_secs(2));
    let mut app = App::new();
    app.add_plugins((
        DefaultPlugins,
        NeuralPlugin::new(FixedUpdate),
        NeuralDiagnosticsPlugin::new(FixedUpdate),
    ));
    app.sub_app_mut(RenderApp)
        .add_systems(RenderStartup, drop_surfaces)
        .add_systems(Render, lose_device.in_set(RenderSystems::PostCleanup));
    app.insert_resource(Time::<Fixed>::from_hz(30.0))
        .insert_resource(RenderErrorHandler(|error, world, _| {
            if error.ty == ErrorType::DeviceLost {
                return RenderErrorPolicy::Recover(default());
            }
            world.write_message(AppExit::error());
            RenderErrorPolicy::StopRendering
        }))
        .init_resource::<History>()
        .add_systems(Startup, (pasture::start, view::start))
        .add_systems(FixedUpdate, pasture::sense.before(NeuralSystems::Dispatch))
        .add_systems(
            FixedUpdate,
            (pasture::graze, pasture::breed_and_die).chain().after(NeuralSystems::Forward),
        )
        .add_systems(Update, (view::choose, view::draw, view::draw_brain, view::caption))
        .add_systems(
            PreUpdate,
            (
                // The genomes were on the old device, and the last frame has them all.
                recover.run_if(resource_changed::<Hardware>),
                remember.run_if(every_two_seconds),
                go_back.run_if(input_just_pressed(KeyCode::KeyR)),
                add_sense.run_if(input_just_pressed(KeyCode::KeyM)),
                (|| SHOULD_LOSE_DEVICE.store(true, Relaxed)).run_if(input_just_pressed(KeyCode::KeyL)),
            )
                .chain()
                .after(bevy::input::InputSystems),
        )
        .run()
}

fn remember(world: &mut World) {
    // While the device is lost there is nothing to take.
    let Ok(frame) = Frame::take(world) else { return };
    let moment = (frame.keep::<Body>(world).keep::<Incubation>(world), world.resource::<Pasture>().clone());
    let history = &mut world.resource_mut::<History>().0;
    history.push_back(moment);
    history.drain(..history.len().saturating_sub(30));
}

fn recover(world: &mut World) -> Result {
    world.resource_scope(|world, history: Mut<History>| {
        let Some((frame, pasture)) = history.0.back() else { return Ok(()) };
        frame.restore(world)?;
        world.insert_resource(pasture.clone());
        Ok(())
    })
}

fn go_back(world: &mut World) -> Result {
    let history = &mut world.resource_mut::<History>().0;
    history.truncate(history.len().saturating_sub(1).max(1));
    recover(world)
}

fn add_sense(world: &mut World) -> Result {
    let Pasture { network, senses, .. } = *world.resource();
    if senses < pasture::SENSES {
        Migration::to(pasture::brain(senses + 1)?).apply(world, network)?;
        world.resource_mut::<Pasture>().senses += 1;
        // Those frames are of the old layers.
        world.resource_mut::<History>().0.clear();
        remember(world);
    }
    Ok(())
}

/// When Bevy has a new device, it still has the old one's surfaces, and makes new ones only once those are gone.
fn drop_surfaces(mut commands: Commands, windows: Query<Entity, With<SurfaceData>>) {
    windows.iter().for_each(|window| _ = commands.entity(window).remove::<SurfaceData>());
}

/// It runs between two frames. Bevy's gizmos panic if the device goes while they are being prepared.
fn lose_device(device: Res<RenderDevice>) {
    if SHOULD_LOSE_DEVICE.swap(false, Relaxed) {
        device.wgpu_device().destroy();
        device.poll(PollType::wait_indefinitely()).ok();
    }
}
