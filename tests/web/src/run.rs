//! A native snapshot that goes on in the browser.

use neurula::{Resident, Result, Seat, Snapshot, bevy_ecs::prelude::*, prelude::*};

use crate::case::{Case, Cast};

pub struct Run {
    pub world: World,
    pub hardware: Hardware,
    pub cast: Cast,
    pub case: Case,
    /// The next.
    pub tick: usize,
    pub backend: Backend,
    schedule: Schedule,
}

#[track_caller]
pub fn assert_close(expected: &[f32], actual: &[f32], tolerance: f64, what: impl std::fmt::Debug) {
    assert_eq!(expected.len(), actual.len(), "{what:?}");
    let squares =
        |values: &mut dyn Iterator<Item = f32>| values.map(|value| f64::from(value).powi(2)).sum::<f64>();
    let gap = squares(&mut expected.iter().zip(actual).map(|(expected, actual)| expected - actual));
    let error = (gap / squares(&mut expected.iter().copied())).sqrt();
    assert!(error <= tolerance, "{what:?}: relative error {error:e}");
}

/// The inputs of a resident network, by agent.
#[derive(Resource, Default)]
struct Inputs(Vec<(Entity, Vec<f32>)>);

fn write_inputs(
    hardware: Res<Hardware>,
    inputs: Res<Inputs>,
    resident: Single<&Resident>,
    seats: Query<&Seat>,
) {
    // Some tests have the device fail.
    let Ok((_, queue)) = hardware.wgpu() else { return };
    for (agent, input) in &inputs.0 {
        let bytes = Vec::from_iter(input.iter().flat_map(|value| value.to_le_bytes()));
        let row = seats.get(*agent).unwrap().row().unwrap() as u64;
        queue.write_buffer(resident.input().unwrap(), row * bytes.len() as u64, &bytes);
    }
}

impl Run {
    pub fn new(hardware: &Hardware, backend: Backend, snapshot: Vec<u8>, case: Case) -> Result<Self> {
        let (mut world, mut schedule) = (World::new(), Schedule::default());
        neurula::install(&mut world, &mut schedule, hardware.clone());
        world.init_resource::<Inputs>();
        schedule.add_systems(write_inputs.after(NeuralSystems::Births).before(NeuralSystems::Think));
        let restored = Snapshot::from_bytes(snapshot)?
            .config(ExecConfig::pinned(backend))
            .restore::<Cast>(&mut world)?;
        let mut cast = restored.data;
        cast.agents.iter_mut().chain([&mut cast.network]).for_each(|old| *old = restored.entities[old]);
        Ok(Self { world, hardware: hardware.clone(), cast, case, tick: 0, backend, schedule })
    }

    pub fn write(&mut self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        Snapshot::write(&mut self.world, &mut bytes, &self.cast).map(|()| bytes)
    }

    /// The same run in another world, by way of a snapshot.
    pub async fn reloaded(mut self) -> Result<Self> {
        let bytes = self.hardware.clone().fetch(|| self.write()).await?;
        Ok(Self { tick: self.tick, ..Self::new(&self.hardware, self.backend, bytes, self.case)? })
    }

    /// Runs the schedule, whether or not the GPU is ready, and does not count a tick.
    pub fn attempt(&mut self) -> Result<()> {
        self.schedule.run(&mut self.world);
        self.world.resource::<Faults>().check()
    }

    /// Takes late ticks, and checks their outputs.
    pub async fn until(&mut self, end: usize) -> Result<()> {
        while self.tick < end {
            self.hardware.ready().await;
            self.cast.prepare(&mut self.world, self.tick);
            self.attempt()?;
            let (expected, what) = (&self.case.outputs[self.tick], (self.backend, "late", self.tick));
            assert_close(expected, &self.cast.outputs(&self.world), self.case.tolerance, what);
            self.tick += 1;
        }
        Ok(())
    }

    /// The same for resident ticks, whose outputs come a tick sooner.
    pub async fn resident_until(&mut self, end: usize) -> Result<()> {
        let mut network = self.world.entity_mut(self.cast.network);
        network.remove::<OneTickLate>().insert_if_new(Resident::default());
        while self.tick < end {
            self.hardware.ready().await;
            self.cast.prepare(&mut self.world, self.tick);
            let inputs = self
                .cast
                .agents
                .iter()
                .enumerate()
                .map(|(index, &agent)| (agent, self.cast.input(self.tick, index)));
            self.world.insert_resource(Inputs(inputs.collect()));
            self.attempt()?;
            self.tick += 1;
            let resident = self.world.get::<Resident>(self.cast.network).unwrap();
            let (all, expected) =
                (self.hardware.fetch(|| resident.read_output()).await?, &self.case.outputs[self.tick]);
            let width = expected.len() / self.cast.agents.len();
            let row = |&agent: &Entity| self.world.get::<Seat>(agent).unwrap().row().unwrap();
            let outputs =
                Vec::from_iter(self.cast.agents.iter().map(|agent| &all[row(agent) * width..][..width]));
            assert_close(expected, &outputs.concat(), self.case.tolerance, ("resident", self.tick));
        }
        Ok(())
    }
}
