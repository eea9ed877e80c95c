//! A workload that is one network and its agents in a world.
//!
//! A call is one run of a schedule that has only neurula's systems, so the time includes collecting inputs and
//! delivering outputs. A swarm's state carries on from call to call, while agents with shared weights are reset before
//! each.

use bevy_ecs::{
    prelude::{Entity, Schedule, World},
    schedule::SingleThreadedExecutor,
};
use neurula_systems::BlueprintInternals;
use neurula_tensor::reference;

use super::{EIGHT_BIT_TOLERANCE, Load, Profile, Setting, Swarm, TOLERANCE, Trial, swarm};
use crate::{
    Backend, Blueprint, Brain, DynamicInput, DynamicOutput, Faults, Hardware, Network, Noise, OneTickLate,
    Placement, Result, ThinkEvery, install, layers::Block, reset_state,
};

/// A world that is ready to be timed.
pub struct Workload {
    pub(super) world: World,
    schedule: Schedule,
    pub(super) setting: Setting,
    blueprint: Blueprint,
    pub(super) network: Entity,
    pub(super) agents: Vec<Entity>,
    /// The numbers that one agent takes in a call.
    input_length: usize,
    /// Without one, every call starts from a clean state.
    pub(super) swarm: Option<(Swarm, swarm::Spawn)>,
    pub(super) calls: u64,
    pub(super) output: ReadOutput,
}

/// Reads an agent's output component.
type ReadOutput = fn(&World, Entity) -> Option<&[f32]>;

impl Workload {
    /// Takes the first tick, in which the agents are born.
    pub(super) fn started(mut self) -> Result<Self> {
        self.tick()?;
        if self.setting.resident {
            self.write_resident_inputs()?;
        }
        Ok(self)
    }

    pub(super) fn empty(blueprint: Blueprint, steps: usize, setting: Setting) -> Self {
        let (mut world, schedule) = private_world(setting.hardware.clone());
        let input_length = steps * blueprint.input().width();
        let network = blueprint.clone().config(setting.config).spawn_in(&mut world);
        if setting.late {
            world.entity_mut(network).insert(OneTickLate::default());
        }
        #[cfg(feature = "gpu")]
        if setting.resident {
            world
                .entity_mut(network)
                .insert(crate::Resident::with_steps(steps).ticks_per_submission(setting.queued));
        }
        let output: ReadOutput = |world, agent| Some(&world.get::<DynamicOutput>(agent)?.0);
        Self {
            blueprint,
            world,
            schedule,
            setting,
            network,
            agents: Vec::new(),
            input_length,
            swarm: None,
            calls: 0,
            output,
        }
    }

    pub(super) fn layer(layer: Block, profile: Profile, setting: Setting) -> Result<Self> {
        let network = Network::builder(profile.width).layer(layer).build()?;
        let mut genome = network.genome();
        for (index, entry) in (0..).zip(network.layout().entries()) {
            let fan_in =
                if entry.shape.len() > 1 { entry.range.len() / entry.shape[0] } else { entry.shape[0] };
            let bound = 0.5 / (fan_in as f32).sqrt();
            Noise::new(1).fork(index).fill_uniform(
                &mut genome.values_mut()[entry.range.clone()],
                -bound,
                bound,
            );
        }
        Self::shared(
            network.with_genome(&genome)?.convert(setting.dtype)?,
            profile.batch,
            profile.steps,
            setting,
        )
    }

    /// `batch` agents that share the network's weights, and take `steps` from a clean state in each call.
    pub(super) fn shared(network: Blueprint, batch: usize, steps: usize, setting: Setting) -> Result<Self> {
        let mut workload = Self::empty(network, steps, setting);
        for index in 0..batch {
            let agent = (
                Brain::shared(workload.network),
                DynamicInput(workload.input(index)),
                DynamicOutput::default(),
            );
            workload.agents.push(workload.world.spawn(agent).id());
        }
        workload.started()
    }

    pub(super) fn input(&self, agent: usize) -> Vec<f32> {
        let mut input = vec![0.0; self.input_length];
        Noise::new(2).fork(agent as u64).fill_uniform(&mut input, -0.2, 0.2);
        input
    }

    pub(super) fn tick(&mut self) -> Result<()> {
        self.schedule.run(&mut self.world);
        self.world.clear_trackers();
        self.world.resource::<Faults>().check()
    }
}

impl Trial for Workload {
    /// One tick. A resident one is only queued.
    fn call(&mut self) -> Result<()> {
        match self.swarm {
            Some((swarm, spawn)) => swarm.turn_over(self, spawn),
            None => self.agents.iter().for_each(|&agent| reset_state(self.world.entity_mut(agent))),
        }
        self.calls += 1;
        self.tick()
    }

    fn wait(&self) -> Result<()> {
        #[cfg(feature = "gpu")]
        if self.setting.resident {
            return self.setting.hardware.wait_for_gpu();
        }
        Ok(())
    }

    fn load(&self) -> Load {
        let thinking =
            self.swarm.map_or(self.agents.len(), |(swarm, _)| self.agents.len() / swarm.think_every as usize);
        let steps = self.input_length / self.blueprint.input().width();
        Load::of(&self.blueprint.program(), if self.swarm.is_some() { thinking } else { 1 }, thinking * steps)
    }

    fn backend(&self) -> Backend {
        self.world.get::<Placement>(self.network).map_or(Backend::Auto, |placement| placement.backend)
    }

    fn tolerance(&self) -> f64 {
        let is_rounded = self.blueprint.rounds_activations() && self.backend() == Backend::Cpu;
        if is_rounded { EIGHT_BIT_TOLERANCE } else { TOLERANCE }
    }

    /// Runs one tick from a clean state, and returns the largest relative error of the first, a middle and
    /// the last agent against plain `f64` loops.
    fn relative_error(&mut self) -> Result<f64> {
        let mut sample = vec![0, self.agents.len() / 2, self.agents.len() - 1];
        sample.dedup();
        for &index in &sample {
            let mut agent = self.world.entity_mut(self.agents[index]);
            agent.remove::<ThinkEvery>();
            reset_state(agent);
        }
        if self.setting.resident {
            self.write_resident_inputs()?;
        }
        for _ in 0..1 + usize::from(self.setting.late && !self.setting.resident) {
            self.tick()?;
        }
        let mut errors = Vec::new();
        for index in sample {
            let agent = self.agents[index];
            let own = self.swarm.map(|_| Blueprint::of(&mut self.world, agent)).transpose()?;
            let expected = own.as_ref().unwrap_or(&self.blueprint).reference(&self.input(index));
            let actual = match self.setting.resident {
                true => self.resident_output(agent, expected.len())?,
                false => (self.output)(&self.world, agent).unwrap_or_default().to_vec(),
            };
            errors.push(reference::relative_l2(&expected, &actual));
        }
        // NaN must win, which it does not in `f64::max`.
        Ok(errors
            .into_iter()
            .fold(0.0, |worst, error| if error > worst || error.is_nan() { error } else { worst }))
    }
}

#[cfg(feature = "gpu")]
impl Workload {
    fn write_resident_inputs(&mut self) -> Result<()> {
        let rows = self.agents.iter().map(|&agent| self.row(agent) + 1).max().unwrap_or(0);
        let mut inputs = vec![0.0; rows * self.input_length];
        for (index, &agent) in self.agents.iter().enumerate() {
            inputs[self.row(agent) * self.input_length..][..self.input_length]
                .copy_from_slice(&self.input(index));
        }
        let buffer = self.resident().input().expect("a tick provides the buffers");
        self.setting.hardware.wgpu()?.1.write_buffer(buffer, 0, bytemuck::cast_slice(&inputs));
        Ok(())
    }

    fn resident(&self) -> &crate::Resident {
        self.world.get(self.network).expect("the workload is resident")
    }

    fn row(&self, agent: Entity) -> usize {
        self.world.get::<crate::Seat>(agent).and_then(crate::Seat::row).expect("a tick seats the agents")
    }

    fn resident_output(&self, agent: Entity, length: usize) -> Result<Vec<f32>> {
        Ok(self.resident().read_output()?[self.row(agent) * length..][..length].to_vec())
    }
}

#[cfg(not(feature = "gpu"))]
impl Workload {
    fn write_resident_inputs(&mut self) -> Result<()> {
        Err(crate::Error::NoGpu("neurula was built without its `gpu` feature".into()))
    }

    fn resident_output(&mut self, _: Entity, _: usize) -> Result<Vec<f32>> {
        self.write_resident_inputs().map(|()| Vec::new())
    }
}

/// A world and a schedule with neurula alone. Its systems run one after another, so Bevy's threads would
/// only add to a tick.
fn private_world(hardware: Hardware) -> (World, Schedule) {
    let (mut world, mut schedule) = (World::new(), Schedule::default());
    schedule.set_executor(SingleThreadedExecutor::new());
    install(&mut world, &mut schedule, hardware);
    (world, schedule)
}
