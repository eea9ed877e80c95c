//! Measurements for `bevy_diagnostic`.
//!
//! One system before a tick and one after it note the time and count the agents. The tick itself knows nothing of them.

use bevy_app::{App, Plugin};
use bevy_diagnostic::{
    Diagnostic, DiagnosticMeasurement, DiagnosticPath, DiagnosticsStore, RegisterDiagnostic,
};
use bevy_ecs::{
    prelude::*,
    schedule::{InternedScheduleLabel, ScheduleLabel},
};
use neurula_systems::agents_and_births;
use neurula_tensor::platform::Instant;

use crate::{Faults, NeuralSystems};

/// Adds a measurement to each of five diagnostics after every tick.
#[derive(Debug)]
pub struct NeuralDiagnosticsPlugin(InternedScheduleLabel);

impl NeuralDiagnosticsPlugin {
    /// The milliseconds from the start of `NeuralSystems::Dispatch` to the end of `Forward`. For a resident network, that is the
    /// host's part alone.
    pub const TICK_TIME: DiagnosticPath = DiagnosticPath::const_new("neurula/tick_time");
    /// The living agents of all networks.
    pub const AGENTS: DiagnosticPath = DiagnosticPath::const_new("neurula/agents");
    /// Those born since the tick before.
    pub const BIRTHS: DiagnosticPath = DiagnosticPath::const_new("neurula/births");
    /// Those that have died since then.
    pub const DEATHS: DiagnosticPath = DiagnosticPath::const_new("neurula/deaths");
    /// The entries of [`Faults`].
    pub const FAULTS: DiagnosticPath = DiagnosticPath::const_new("neurula/faults");

    /// For the ticks of `schedule`.
    pub fn new(schedule: impl ScheduleLabel) -> Self {
        Self(schedule.intern())
    }
}

impl Plugin for NeuralDiagnosticsPlugin {
    fn build(&self, app: &mut App) {
        app.register_diagnostic(Diagnostic::new(Self::TICK_TIME).with_suffix("ms"));
        for path in [Self::AGENTS, Self::BIRTHS, Self::DEATHS, Self::FAULTS] {
            app.register_diagnostic(Diagnostic::new(path));
        }
        app.init_resource::<Readings>();
        app.add_systems(
            self.0,
            (start.before(NeuralSystems::Dispatch), measure.after(NeuralSystems::Forward)),
        );
    }

    fn is_unique(&self) -> bool {
        false
    }
}

#[derive(Resource, Default)]
struct Readings {
    start: Option<Instant>,
    /// As the last tick left them.
    agents: usize,
    births: u64,
}

fn start(mut readings: ResMut<'_, Readings>) {
    readings.start = Some(Instant::now());
}

fn measure(world: &mut World) {
    use NeuralDiagnosticsPlugin as Paths;
    let (time, (agents, births)) = (Instant::now(), agents_and_births(world));
    let before = std::mem::replace(&mut *world.resource_mut(), Readings { start: None, agents, births });
    let (Some(start), born) = (before.start, births - before.births) else { return };
    let measurements = [
        (Paths::TICK_TIME, 1e3 * (time - start).as_secs_f64()),
        (Paths::AGENTS, agents as f64),
        (Paths::BIRTHS, born as f64),
        (Paths::DEATHS, (before.agents as u64 + born).saturating_sub(agents as u64) as f64),
        (Paths::FAULTS, world.get_resource::<Faults>().map_or(0, |faults| faults.iter().count()) as f64),
    ];
    let mut store = world.resource_mut::<DiagnosticsStore>();
    for (path, value) in measurements {
        let diagnostic = store.get_mut(&path).filter(|diagnostic| diagnostic.is_enabled);
        diagnostic
            .into_iter()
            .for_each(|diagnostic| diagnostic.add_measurement(DiagnosticMeasurement { time, value }));
    }
}
