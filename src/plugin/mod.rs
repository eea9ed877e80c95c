//! The Bevy plugin.
//!
//! It calls `install` with the app's world and the chosen schedule. A program that has a bare `World` and `Schedule` can call
//! that itself, and needs no `App`. Each child is what one optional part of Bevy adds to that.

#[cfg(feature = "asset")]
pub mod asset;
#[cfg(feature = "diagnostic")]
pub mod diagnostic;
#[cfg(feature = "render")]
mod render;

use bevy_app::{App, Plugin};
use bevy_ecs::{
    resource::Resource,
    schedule::{InternedScheduleLabel, ScheduleLabel, Schedules},
};

use crate::{Hardware, install};

/// Runs every agent once each time a schedule runs. Order your systems around
/// [`NeuralSystems::Forward`](crate::NeuralSystems). Add it once for each schedule that should tick.
///
/// With the feature `render`, it runs on the device of Bevy's renderer, unless its hardware has another GPU or none.
///
/// ```
/// use neurula::{bevy_app::prelude::*, prelude::*};
///
/// let hardware = Hardware::default().threads(2)?.without_gpu();
/// App::new().add_plugins(NeuralPlugin::new(Update).hardware(hardware)).update();
/// # Ok::<(), neurula::Error>(())
/// ```
pub struct NeuralPlugin {
    schedule: InternedScheduleLabel,
    hardware: Hardware,
}

neurula_tensor::debug_fields!(NeuralPlugin: schedule);

impl NeuralPlugin {
    /// Ticks in `schedule`, such as `FixedUpdate`.
    pub fn new(schedule: impl ScheduleLabel) -> Self {
        Self { schedule: schedule.intern(), hardware: Hardware::default() }
    }

    /// Sets the threads and the GPU to use. The first plugin's count for the whole world.
    pub fn hardware(self, hardware: Hardware) -> Self {
        Self { hardware, ..self }
    }
}

/// The schedules that tick.
#[derive(Resource, Default)]
struct Ticking(std::collections::HashSet<InternedScheduleLabel>);

impl Plugin for NeuralPlugin {
    fn build(&self, app: &mut App) {
        if !app.world_mut().get_resource_or_init::<Ticking>().0.insert(self.schedule) {
            return;
        }
        #[cfg(feature = "reflect")]
        neurula_systems::register_types(
            &mut app.world_mut().get_resource_or_init::<bevy_ecs::reflect::AppTypeRegistry>().write(),
        );
        app.world_mut().resource_scope::<Schedules, _>(|world, mut schedules| {
            install(world, schedules.entry(self.schedule), self.hardware.clone());
        });
    }

    #[cfg(feature = "render")]
    fn finish(&self, app: &mut App) {
        render::share_device(app);
    }

    fn is_unique(&self) -> bool {
        false
    }
}
