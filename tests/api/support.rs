use std::{collections::HashSet, io::Write, path::PathBuf, sync::LazyLock};

#[cfg(feature = "gpu")]
use neurula::wgpu;
use neurula::{
    Error, Noise,
    bevy_ecs::{
        prelude::*,
        schedule::{LogLevel, ScheduleBuildSettings},
    },
    ndarray::Array3,
    prelude::*,
};
use neurula_systems::BlueprintInternals;

/// Whether there is an adapter. Without one GPU tests skip, except in CI.
pub fn has_gpu() -> bool {
    static FOUND: LazyLock<bool> = LazyLock::new(|| {
        let network = Network::builder(1).layer(Linear::new(1)).config(ExecConfig::pinned(Backend::Gpu));
        match Model::new(network.build().unwrap()).forward(Array3::zeros((1, 1, 1)).view()) {
            Err(error) if matches!(error.cause(), Error::NoGpu(_)) => {
                assert!(
                    !cfg!(feature = "gpu") || std::env::var_os("CI").is_none(),
                    "CI must test the GPU: {error}"
                );
                // Unlike `eprintln!`, this is shown when the tests pass.
                writeln!(std::io::stderr(), "skipping the GPU: {}", error.cause()).ok();
                false
            }
            other => other.map(|_| true).unwrap(),
        }
    });
    *FOUND
}

pub fn backends() -> Vec<Backend> {
    if has_gpu() { vec![Backend::Cpu, Backend::Gpu] } else { vec![Backend::Cpu] }
}

/// A device of the test's own, with no features, and buffers of at most `bytes`.
#[cfg(feature = "gpu")]
pub fn borrowed(bytes: u64) -> Option<(wgpu::Device, Hardware)> {
    let required_limits =
        wgpu::Limits { max_buffer_size: bytes, max_storage_buffer_binding_size: bytes, ..Default::default() };
    let descriptor = wgpu::DeviceDescriptor { required_limits, ..Default::default() };
    let request = has_gpu().then(|| Hardware::adapters()[0].request_device(&descriptor))?;
    let (device, queue) = pollster::block_on(request).unwrap();
    Some((device.clone(), Hardware::default().with_wgpu(device, queue).unwrap()))
}

/// The same, whose GPU `auto` takes to be far the faster.
#[cfg(feature = "gpu")]
pub fn tempting(bytes: u64) -> Option<(wgpu::Device, Hardware)> {
    use neurula_systems::HardwareInternals;
    let (device, hardware) = borrowed(bytes)?;
    Some((device, Hardware::of(hardware.devices().clone().with_gpu_speedup(100.0, true))))
}

/// What `buffer` holds once all that `work` has submitted has run, and nothing that it has only queued.
#[cfg(feature = "gpu")]
pub fn output_before_the_queue(hardware: &Hardware, buffer: &wgpu::Buffer, work: impl FnOnce()) -> Vec<f32> {
    let (device, queue) = hardware.wgpu().unwrap();
    work();
    let (sender, receiver) = std::sync::mpsc::channel();
    wgpu::util::DownloadBuffer::read_buffer(device, queue, &buffer.slice(..), move |bytes| {
        sender.send(bytemuck::pod_collect_to_vec(&bytes.unwrap())).unwrap();
    });
    device.poll(wgpu::PollType::wait_indefinitely()).unwrap();
    receiver.recv().unwrap()
}

pub fn fixture(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "tests/fixtures", name].iter().collect()
}

pub fn random(seed: u64, length: usize) -> Vec<f32> {
    let mut values = vec![0.0; length];
    Noise::new(seed).fill_uniform(&mut values, -1.0, 1.0);
    values
}

#[track_caller]
pub fn assert_close(expected: &[f64], actual: &[f32], what: impl std::fmt::Debug) {
    let error = neurula_tensor::reference::relative_l2(expected, actual);
    assert!(error <= 1e-5, "{what:?}: relative error {error:e}");
}

#[track_caller]
pub fn assert_mentions(error: impl ToString, words: &[&str]) {
    let message = error.to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message:?} lacks one of {words:?}");
}

/// Takes 6 features and gives 3. It has a convolution's window, a scan's state and an attention cache.
pub fn stateful() -> neurula::NetworkBuilder {
    let attention = Attention::new(4).key_heads(2).rope(Rope::new(100.0));
    Network::builder(6)
        .layer(Linear::new(8).activation(Tanh).named("stem"))
        .layer(
            Residual::new().layer(RmsNorm::new()).layer(Mamba::new().state(4).named("mamba")).named("block"),
        )
        .layer(Residual::new().layer(LayerNorm::new()).layer(attention.named("attention")))
        .layer(Linear::new(3).named("head"))
}

pub struct Simulation {
    pub world: World,
    pub schedule: Schedule,
}

impl Simulation {
    pub fn new() -> Self {
        Self::on(Hardware::default())
    }

    pub fn on(hardware: Hardware) -> Self {
        let (mut world, mut schedule) = (World::new(), Schedule::default());
        schedule.set_build_settings(ScheduleBuildSettings {
            ambiguity_detection: LogLevel::Error,
            ..Default::default()
        });
        neurula::install(&mut world, &mut schedule, hardware);
        Self { world, schedule }
    }

    pub fn network(&mut self, builder: neurula::NetworkBuilder, backend: Backend) -> Entity {
        builder.config(ExecConfig::pinned(backend)).build().unwrap().spawn_in(&mut self.world)
    }

    pub fn agent(&mut self, brain: Brain) -> Entity {
        self.world.spawn((brain, DynamicInput::default(), DynamicOutput::default())).id()
    }

    pub fn genome(&mut self, agent: Entity) -> Vec<f32> {
        dna::flatten(&mut self.world, agent).unwrap().values().to_vec()
    }

    pub fn lineage(&self, agent: Entity) -> Lineage {
        *self.world.get(agent).unwrap()
    }

    pub fn named(&mut self, name: &str) -> Entity {
        self.world
            .query::<(Entity, &Name)>()
            .iter(&self.world)
            .find(|(_, other)| other.as_str() == name)
            .unwrap()
            .0
    }

    pub fn configure(&mut self, name: &str, config: ExecConfig) {
        let layer = self.named(name);
        *self.world.get_mut(layer).unwrap() = config;
    }

    pub fn placement(&mut self, name: &str) -> Placement {
        let layer = self.named(name);
        *self.world.get(layer).unwrap()
    }

    /// Runs a tick and returns its faults.
    pub fn try_tick(&mut self) -> Vec<(Entity, String)> {
        self.schedule.run(&mut self.world);
        self.world.resource::<Faults>().iter().map(|fault| (fault.entity, fault.error.to_string())).collect()
    }

    #[track_caller]
    pub fn tick(&mut self) {
        assert_eq!(self.try_tick(), []);
    }

    /// Runs a tick in which just the `sick` agents give NaN.
    #[track_caller]
    pub fn tick_with_nan(&mut self, sick: &[Entity]) {
        let faults = self.try_tick();
        faults.iter().for_each(|fault| assert_mentions(&fault.1, &["output is NaN"]));
        assert_eq!(HashSet::<_>::from_iter(faults.iter().map(|fault| &fault.0)), HashSet::from_iter(sick));
    }

    pub fn give(&mut self, agent: Entity, input: &[f32]) {
        self.world.get_mut::<DynamicInput>(agent).unwrap().0 = input.to_vec();
    }

    pub fn output(&self, agent: Entity) -> Vec<f32> {
        self.world.get::<DynamicOutput>(agent).unwrap().0.clone()
    }

    /// Gives every agent the same input for one tick, and appends each one's output to its history.
    #[track_caller]
    pub fn feed(&mut self, agents: &[Entity], input: &[f32], histories: &mut [Vec<f32>]) {
        agents.iter().for_each(|&agent| self.give(agent, input));
        self.tick();
        agents.iter().zip(histories).for_each(|(&agent, history)| history.extend(self.output(agent)));
    }

    /// Checks an agent's outputs since its birth against plain `f64` loops over its genome.
    #[track_caller]
    pub fn assert_matches(&mut self, agent: Entity, input: &[f32], output: &[f32]) {
        assert_close(&Blueprint::of(&mut self.world, agent).unwrap().reference(input), output, agent);
    }
}
