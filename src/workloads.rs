//! The workloads of `neurula bench` and `cargo bench`. They use the public API and the real schedule.

use bevy_ecs::prelude::{Entity, Schedule, World};
use neurula_tensor::{ensure, reference};

use crate::{
    Activation::Tanh,
    Backend, Blueprint, Brain, DType, DynamicInput, DynamicOutput, ExecConfig, Faults, Hardware, Input,
    Network, Noise, Output, Placement, Result, install,
    layers::{Attention, Block, Linear, Mamba, Rope},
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
    /// One tick of this many agents, each with its own 16-32-32-4 tanh network.
    Swarm(usize),
    /// The same with one Mamba layer of width 32 each, whose state carries on.
    MambaSwarm(usize),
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
    restarts: bool,
    output: ReadOutput,
}

/// Reads an agent's output component.
type ReadOutput = fn(&World, Entity) -> Option<&[f32]>;

impl Workload {
    pub fn new(task: Task, setting: Setting) -> Result<Self> {
        let mamba = Mamba::new().state(8);
        let mut workload = match task {
            Task::Swarm(agents) => {
                let hidden = Linear::new(32).activation(Tanh);
                let network = Network::builder(16).layer(hidden.clone()).layer(hidden).layer(Linear::new(4));
                Self::swarm::<16, 4>(network.build()?, agents, setting)
            }
            Task::MambaSwarm(agents) => {
                Self::swarm::<32, 32>(Network::builder(32).layer(mamba).build()?, agents, setting)
            }
            Task::Mamba(profile) => Self::layer(mamba.into(), profile, setting),
            Task::Linear(profile) => Self::layer(Linear::new(profile.width).into(), profile, setting),
            Task::Attention(profile) => {
                let attention = Attention::new(profile.width.div_ceil(64)).rope(Rope::new(10_000.0));
                Self::layer(attention.into(), profile, setting)
            }
        }?;
        if workload.setting.resident {
            workload.move_to_gpu()?;
        }
        workload.call()?;
        Ok(workload)
    }

    fn empty(network: Blueprint, steps: usize, setting: Setting) -> Result<Self> {
        let (mut world, mut schedule) = (World::new(), Schedule::default());
        install(&mut world, &mut schedule, setting.hardware.clone());
        let input_length = steps * network.input().width();
        let network = network.convert(setting.dtype)?.config(setting.config).spawn_in(&mut world);
        let output: ReadOutput = |world, agent| Some(&world.get::<DynamicOutput>(agent)?.0);
        Ok(Self {
            world,
            schedule,
            setting,
            network,
            agents: Vec::new(),
            input_length,
            restarts: false,
            output,
        })
    }

    fn swarm<const IN: usize, const OUT: usize>(
        network: Blueprint,
        agents: usize,
        setting: Setting,
    ) -> Result<Self> {
        ensure!(
            (1..=1 << 26).contains(&agents),
            Invalid,
            "the number of agents must be from 1 to 2^26, not {agents}"
        );
        let mut workload = Self::empty(network, 1, setting)?;
        for index in 0..agents {
            let input = Input::<IN>(workload.input(index).try_into().expect("the network takes IN features"));
            let brain = Brain::random(workload.network, index as u64);
            workload.agents.push(workload.world.spawn((brain, input, Output([0.0; OUT]))).id());
        }
        workload.output = |world, agent| Some(&world.get::<Output<OUT>>(agent)?.0);
        Ok(workload)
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
        workload.restarts = true;
        Ok(workload)
    }

    fn input(&self, agent: usize) -> Vec<f32> {
        let mut input = vec![0.0; self.input_length];
        Noise::new(2).fork(agent as u64).fill_uniform(&mut input, -0.2, 0.2);
        input
    }

    /// One tick. A resident one is only queued.
    pub fn call(&mut self) -> Result<()> {
        if self.restarts {
            self.agents.iter().for_each(|&agent| reset_state(self.world.entity_mut(agent)));
        }
        self.schedule.run(&mut self.world);
        self.world.resource::<Faults>().check()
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
        sample.iter().for_each(|&index| reset_state(self.world.entity_mut(self.agents[index])));
        self.call()?;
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
    fn move_to_gpu(&mut self) -> Result<()> {
        let width = self.world.get::<Network>(self.network).map_or(1, |network| network.input().width());
        self.world.entity_mut(self.network).insert(crate::Resident::with_steps(self.input_length / width));
        self.call()?;
        let mut inputs = vec![0.0; self.agents.len() * self.input_length];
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
        Ok(self.resident().read_output(&self.setting.hardware)?[self.row(agent) * length..][..length]
            .to_vec())
    }

    fn wait(&self) -> Result<()> {
        if self.setting.resident { self.setting.hardware.wait_for_gpu() } else { Ok(()) }
    }
}

#[cfg(not(feature = "gpu"))]
impl Workload {
    fn move_to_gpu(&mut self) -> Result<()> {
        Err(crate::Error::NoGpu("neurula was built without its `gpu` feature".into()))
    }

    fn resident_output(&mut self, _: Entity, _: usize) -> Result<Vec<f32>> {
        self.move_to_gpu().map(|()| Vec::new())
    }

    fn wait(&self) -> Result<()> {
        Ok(())
    }
}
