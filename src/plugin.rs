//! The Bevy plugin.
//!
//! It only calls `install` with the app's world and the chosen schedule. A program that has a bare `World` and
//! `Schedule` can call that itself, and needs no `App`.

use bevy_app::{App, Plugin};
use bevy_ecs::schedule::{InternedScheduleLabel, ScheduleLabel, Schedules};

use crate::{Hardware, install};

/// Runs every agent once each time a schedule runs. Order your systems around
/// [`NeuralSystems::Forward`](crate::NeuralSystems).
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

    /// Sets the threads and the GPU to use.
    pub fn hardware(self, hardware: Hardware) -> Self {
        Self { hardware, ..self }
    }
}

impl Plugin for NeuralPlugin {
    fn build(&self, app: &mut App) {
        app.world_mut().resource_scope::<Schedules, _>(|world, mut schedules| {
            install(world, schedules.entry(self.schedule), self.hardware.clone());
        });
    }
}
