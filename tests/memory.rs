//! What a tick allocates, and what happens when it cannot. This has a binary of its own, because it counts the whole process's allocations.
#![allow(unsafe_code, reason = "an allocator is an unsafe trait")]

use std::{
    alloc::{GlobalAlloc, Layout, System},
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use neurula::{
    Noise,
    bevy_ecs::prelude::*,
    evolution::{Episodes, Members, Pendulum},
    prelude::*,
};

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);
static BYTES: AtomicUsize = AtomicUsize::new(0);
/// Larger allocations fail.
static LIMIT: AtomicUsize = AtomicUsize::new(usize::MAX);

struct Counting;

// SAFETY: every call fails, or goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.size() > LIMIT.load(Relaxed) {
            return std::ptr::null_mut();
        }
        ALLOCATIONS.fetch_add(1, Relaxed);
        BYTES.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller keeps the contract of `alloc`.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        BYTES.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller keeps the contract of `dealloc`.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

struct Zoo {
    world: World,
    schedule: Schedule,
    agents: Vec<Entity>,
}

impl Zoo {
    fn new(config: ExecConfig, agents: usize) -> Self {
        let (mut world, mut schedule) = (World::new(), Schedule::default());
        // The multi-threaded executor allocates for its tasks.
        schedule.set_executor(neurula::bevy_ecs::schedule::SingleThreadedExecutor::new());
        neurula::install(&mut world, &mut schedule, Hardware::default().threads(2).unwrap());
        let network = Network::builder(8)
            .layer(Mamba::new().state(4))
            .layer(Residual::new().layer(LayerNorm::new()).layer(Attention::new(2).window(4)))
            .layer(Gru::new(16))
            .layer(Linear::new(2))
            .config(config);
        let networks = [(); 2].map(|()| network.clone().build().unwrap().spawn_in(&mut world));
        world.entity_mut(networks[1]).insert(OneTickLate::default());
        world.spawn((
            Brain::shared(networks[0]),
            DynamicInput(vec![0.5; 24]),
            DynamicOutput::default(),
            ThinkEvery(3),
        ));
        let spawn = |key: usize| {
            world
                .spawn((Brain::random(networks[key % 2], key as u64), Input([0.5; 8]), Output([0.0; 2])))
                .id()
        };
        let agents = (0..agents).map(spawn).collect();
        Self { world, schedule, agents }
    }

    fn allocations(&mut self, ticks: usize, births: usize) -> usize {
        let before = ALLOCATIONS.load(Relaxed);
        for _ in 0..ticks {
            self.agents.rotate_left(births);
            for agent in &mut self.agents[..births] {
                let child = (Brain::child_of(*agent).mutated(0.01), Input([0.5; 8]), Output([0.0; 2]));
                let child = self.world.spawn(child).id();
                self.world.despawn(std::mem::replace(agent, child));
            }
            self.schedule.run(&mut self.world);
            self.world.clear_trackers();
            self.world.resource::<Faults>().check().unwrap();
        }
        ALLOCATIONS.load(Relaxed) - before
    }
}

/// One test, so that no other runs meanwhile.
#[test]
fn memory_is_taken_only_as_the_living_need_it() {
    a_steady_tick_allocates_nothing_and_memory_stays_level_under_churn();
    memory_follows_the_living();
    children_outlive_a_tick_without_memory();
}

/// A world with one network of 1,732 parameters.
fn swarm() -> (World, Schedule, Entity) {
    let (mut world, mut schedule) = (World::new(), Schedule::default());
    neurula::install(&mut world, &mut schedule, Hardware::default());
    schedule.run(&mut world);
    let network = Network::builder(16).layer(Linear::new(32)).layer(Linear::new(32)).layer(Linear::new(4));
    let network = network.config(ExecConfig::pinned(Backend::Cpu)).build().unwrap().spawn_in(&mut world);
    (world, schedule, network)
}

fn memory_follows_the_living() {
    let (mut world, mut schedule, network) = swarm();
    let agent = |key| (Brain::random(network, key), Input([0.5; 16]), Output([0.0; 4]));
    let level = BYTES.load(Relaxed);
    world.spawn(agent(0));
    schedule.run(&mut world);
    assert!(BYTES.load(Relaxed) < level + 200_000, "one agent takes {} bytes", BYTES.load(Relaxed) - level);

    let all = Vec::from_iter(world.spawn_batch((1..10_000).map(agent)));
    schedule.run(&mut world);
    let (peak, output) = (BYTES.load(Relaxed) - level, *world.get::<Output<4>>(all[9000]).unwrap());
    all.iter()
        .enumerate()
        .filter(|(index, _)| index % 1000 != 0)
        .for_each(|(_, &agent)| assert!(world.despawn(agent)));
    (0..520).for_each(|_| schedule.run(&mut world));
    assert!(BYTES.load(Relaxed) < level + peak / 8, "{peak} bytes became {}", BYTES.load(Relaxed) - level);
    assert_eq!(world.get(all[9000]), Some(&output));
}

/// The pool is full, and cannot grow. An only child takes its mother's slot, and twins wait for memory.
fn children_outlive_a_tick_without_memory() {
    let (mut world, mut schedule, network) = swarm();
    let mothers = Vec::from_iter(world.spawn_batch((0..1024).map(|key| Brain::random(network, key))));
    schedule.run(&mut world);
    let mut children = Vec::new();
    for (index, &mother) in mothers.iter().enumerate() {
        let genome = dna::flatten(&mut world, mother).unwrap();
        children
            .extend((0..1 + index % 2).map(|_| (world.spawn(Brain::child_of(mother)).id(), genome.clone())));
        world.despawn(mother);
    }
    let grandchild = world.spawn(Brain::child_of(children[1].0)).id();
    children.push((grandchild, children[1].1.clone()));

    LIMIT.store(2 << 20, Relaxed);
    (0..3).for_each(|_| schedule.run(&mut world));
    LIMIT.store(usize::MAX, Relaxed);
    let faults = world.resource::<Faults>();
    assert!(matches!(faults.check().unwrap_err().cause(), neurula::Error::Memory(_)));
    assert_eq!(faults.iter().count(), 1024 + 1);
    assert_eq!(world.query::<&Lineage>().iter(&world).count(), 512);

    // The twins' mother has kept her slot, but for no one else.
    let latecomer = world.spawn(Brain::child_of(mothers[1])).id();
    assert!(dna::flatten(&mut world, latecomer).unwrap_err().to_string().contains("died before this tick"));
    world.despawn(latecomer);
    let mut bytes = Vec::new();
    neurula::Snapshot::write(&mut world, &mut bytes, &()).unwrap();
    neurula::Snapshot::from_bytes(bytes).unwrap().restore::<()>(&mut swarm().0).unwrap();

    schedule.run(&mut world);
    world.resource::<Faults>().check().unwrap();
    for (child, genome) in children {
        assert_eq!(dna::flatten(&mut world, child).unwrap(), genome);
    }
}

fn a_steady_tick_allocates_nothing_and_memory_stays_level_under_churn() {
    let config = ExecConfig::pinned(Backend::Cpu);
    let mut zoo = Zoo::new(config.multi_core(false), 400);
    assert!(zoo.allocations(12, 0) > 0);
    assert_eq!(zoo.allocations(126, 0), 0);

    // rayon's queue for work from outside takes a new block for every 63 entries.
    let mut zoo = Zoo::new(config, 400);
    zoo.allocations(12, 0);
    assert!(zoo.allocations(126, 0) <= 2);

    zoo.allocations(100, 20);
    let level = BYTES.load(Relaxed);
    zoo.allocations(500, 20);
    assert!(BYTES.load(Relaxed) < level + 10_000, "{level} bytes grew to {}", BYTES.load(Relaxed));

    // An episode fills a cache of 400 kB, which a population has no room to keep for each member.
    let network = Network::builder(3).layer(Attention::new(1).head_size(256)).layer(Linear::new(1));
    let mut member = Members::one(&network.build().unwrap(), Backend::Cpu, &Hardware::default()).unwrap();
    let level = BYTES.load(Relaxed);
    member.play(&Pendulum, Episodes::new(1, Noise::new(1))).unwrap();
    assert!(BYTES.load(Relaxed) < level + 100_000);
}

/// Run it alone: `cargo test --release --test memory -- --ignored --nocapture`.
#[test]
#[ignore = "it takes minutes"]
fn memory_stays_level_for_a_million_ticks() {
    let mut zoo = Zoo::new(ExecConfig::pinned(Backend::Cpu), 64);
    // A parent must have lived through a tick.
    zoo.allocations(1, 0);
    let mut tenth = || {
        zoo.allocations(100_000, 3);
        BYTES.load(Relaxed)
    };
    let levels = [(); 10].map(|()| tenth());
    println!("bytes after each 100,000 ticks: {levels:?}");
    assert!(levels.iter().all(|level| level.abs_diff(levels[0]) < 10_000));
}
