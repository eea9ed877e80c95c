//! The workloads of `neurula bench` and `cargo bench`. They use the public API and the real schedule.

mod swarm;

use bevy_ecs::prelude::{Entity, Schedule, World};
use neurula_tensor::reference;

pub use self::swarm::{Shape, Swarm};
use crate::{
    Backend, Blueprint, Brain, DType, DynamicInput, DynamicOutput, ExecConfig, Faults, Hardware, Network,
    Noise, OneTickLate, Placement, Result, ThinkEvery,
    layers::{Attention, Block, Linear, Mamba, Rope},
    plugin::private_world,
    reset_state,
};

/// The largest relative error of a result that counts as right.
pub const TOLERANCE: f64 = 1e-5;

/// The size of a workload of one layer.
#[derive(Clone, Copy, Debug)]
pub struct Profile {
    pub name: &'static str,
    pub width: usize,
    pub batch: usize,
    pub steps: usize,
}

pub const PROFILES: [Profile; 4] = [
    Profile { name: "smoke", width: 8, batch: 2, steps: 3 },
    Profile { name: "medium", width: 128, batch: 4, steps: 16 },
    Profile { name: "stress", width: 512, batch: 8, steps: 32 },
    Profile { name: "large", width: 1024, batch: 16, steps: 64 },
];

/// What one call does.
#[derive(Clone, Copy, Debug)]
pub enum Task {
    /// One tick of a population, whose state carries on.
    Swarm(Swarm),
    /// One layer with shared weights over a batch of sequences, from a clean state.
    Mamba(Profile),
    Linear(Profile),
    Attention(Profile),
}

/// Where and how a task runs.
#[derive(Clone)]
pub struct Setting {
    pub hardware: Hardware,
    pub config: ExecConfig,
    pub dtype: DType,
    pub resident: bool,
    /// The resident ticks in one submission.
    pub queued: u32,
    pub late: bool,
}

/// A world that is ready to be timed.
pub struct Workload {
    world: World,
    schedule: Schedule,
    setting: Setting,
    network: Entity,
    agents: Vec<Entity>,
    /// The numbers that one agent takes in a call.
    input_length: usize,
    /// Without one, every call starts from a clean state.
    swarm: Option<(Swarm, swarm::Spawn)>,
    calls: u64,
    output: ReadOutput,
}

/// Reads an agent's output component.
type ReadOutput = fn(&World, Entity) -> Option<&[f32]>;

impl Workload {
    pub fn new(task: Task, setting: Setting) -> Result<Self> {
        let mut workload = match task {
            Task::Swarm(swarm) => swarm.workload(setting),
            Task::Mamba(profile) => Self::layer(Mamba::new().state(8).into(), profile, setting),
            Task::Linear(profile) => Self::layer(Linear::new(profile.width).into(), profile, setting),
            Task::Attention(profile) => {
                let attention = Attention::new(profile.width.div_ceil(64)).rope(Rope::new(10_000.0));
                Self::layer(attention.into(), profile, setting)
            }
        }?;
        workload.tick()?;
        if workload.setting.resident {
            workload.write_resident_inputs()?;
        }
        Ok(workload)
    }

    fn empty(network: Blueprint, steps: usize, setting: Setting) -> Result<Self> {
        let (mut world, schedule) = private_world(setting.hardware.clone());
        let input_length = steps * network.input().width();
        let network = network.convert(setting.dtype)?.config(setting.config).spawn_in(&mut world);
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
        Ok(Self {
            world,
            schedule,
            setting,
            network,
            agents: Vec::new(),
            input_length,
            swarm: None,
            calls: 0,
            output,
        })
    }

    fn layer(layer: Block, profile: Profile, setting: Setting) -> Result<Self> {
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
        let mut workload = Self::empty(network.with_genome(&genome)?, profile.steps, setting)?;
        for index in 0..profile.batch {
            let agent = (
                Brain::shared(workload.network),
                DynamicInput(workload.input(index)),
                DynamicOutput::default(),
            );
            workload.agents.push(workload.world.spawn(agent).id());
        }
        Ok(workload)
    }

    fn input(&self, agent: usize) -> Vec<f32> {
        let mut input = vec![0.0; self.input_length];
        Noise::new(2).fork(agent as u64).fill_uniform(&mut input, -0.2, 0.2);
        input
    }

    /// One tick. A resident one is only queued.
    pub fn call(&mut self) -> Result<()> {
        match self.swarm {
            Some((swarm, spawn)) => swarm.turn_over(self, spawn),
            None => self.agents.iter().for_each(|&agent| reset_state(self.world.entity_mut(agent))),
        }
        self.calls += 1;
        self.tick()
    }

    fn tick(&mut self) -> Result<()> {
        self.schedule.run(&mut self.world);
        self.world.clear_trackers();
        self.world.resource::<Faults>().check()
    }

    /// The parameters of one agent.
    pub fn parameters(&self) -> Result<usize> {
        Ok(crate::dna::layout(&self.world, self.network)?.len())
    }

    /// The seconds that each of `calls` takes on average, with the wait for the last.
    pub fn time(&mut self, calls: u64) -> Result<f64> {
        let start = std::time::Instant::now();
        (0..calls).try_for_each(|_| self.call())?;
        self.wait()?;
        Ok(start.elapsed().as_secs_f64() / calls as f64)
    }

    /// Where the network runs.
    pub fn backend(&self) -> Backend {
        self.world.get::<Placement>(self.network).map_or(Backend::Auto, |placement| placement.backend)
    }

    /// Runs one tick from a clean state, and returns the largest relative error of the first, a middle and
    /// the last agent against plain `f64` loops.
    pub fn relative_error(&mut self) -> Result<f64> {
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
            let expected = Blueprint::of(&mut self.world, agent)?.reference(&self.input(index));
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

    fn wait(&self) -> Result<()> {
        if self.setting.resident { self.setting.hardware.wait_for_gpu() } else { Ok(()) }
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

    fn wait(&self) -> Result<()> {
        Ok(())
    }
}
