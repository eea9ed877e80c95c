//! What the systems keep for each network between ticks.

use bevy_ecs::{
    change_detection::Tick, entity::EntityHashMap, entity_disabling::Disabled, prelude::*, query::Allow,
};
use neurula_tensor::{Error, Result, Source};

use crate::{
    Hardware, Network, Seat,
    agent::{Roll, Taken},
    cohort::Cohort,
    lineage::Litters,
    plan::Plan,
};

/// Hands out small numbers, and reuses those given back.
#[derive(Default)]
pub struct Numbers {
    pub free: Vec<u32>,
    /// One more than the largest number ever out.
    pub end: usize,
}

impl Numbers {
    pub fn take(&mut self) -> u32 {
        self.free.pop().unwrap_or_else(|| {
            self.end += 1;
            self.end as u32 - 1
        })
    }

    pub fn give_back(&mut self, number: u32) {
        self.free.push(number);
    }

    pub fn in_use(&self) -> usize {
        self.end - self.free.len()
    }
}

/// One network's plan and agents.
pub struct Engine {
    pub network: Entity,
    /// The last plan that worked. The cohorts' stages belong to it.
    pub plan: Option<Plan>,
    /// Why the layers as they are now cannot run. While this is set, nothing does.
    pub halted: Option<Error>,
    /// What a lost GPU took, until a tick has reported it.
    pub loss: Option<Error>,
    /// The layer entities, and the time, of the last attempt to plan.
    pub seen: Option<(Vec<Entity>, Tick)>,
    /// Indexed by [`Source`].
    pub cohorts: [Cohort; 3],
    pub rows: Numbers,
    pub litters: Litters,
    /// The agents of each source that wait to be born, as counted by dispatch.
    pub expected: [usize; 3],
    /// Whether the GPU has failed it, after which dispatch no longer picks that.
    pub shuns_gpu: bool,
    /// Whether inputs and outputs stay on the GPU.
    pub resident: bool,
    /// Whether the resident buffers fit this tick's agents.
    #[cfg(feature = "gpu")]
    pub has_buffers: bool,
    /// The rows of the resident buffers that are still as a dead agent left them.
    #[cfg(feature = "gpu")]
    pub stale_rows: Vec<u32>,
}

impl Engine {
    fn new(network: Entity) -> Self {
        let cohorts = Source::ALL.map(Cohort::new);
        let (plan, halted, loss, seen, rows, litters, expected, shuns_gpu, resident) = Default::default();
        Self {
            network,
            plan,
            halted,
            loss,
            seen,
            cohorts,
            rows,
            litters,
            expected,
            shuns_gpu,
            resident,
            #[cfg(feature = "gpu")]
            has_buffers: false,
            #[cfg(feature = "gpu")]
            stale_rows: Vec::new(),
        }
    }

    /// The plan and the cohort of `source`, unless the network is halted.
    #[inline(always)]
    pub fn running(&mut self, source: Source) -> Option<(&Plan, &mut Cohort)> {
        Some((self.plan.as_ref().filter(|_| self.halted.is_none())?, &mut self.cohorts[source as usize]))
    }

    /// As [`Engine::running`], if inputs and outputs are components on the host.
    #[inline(always)]
    pub fn hosted(&mut self, source: Source) -> Option<(&Plan, &mut Cohort)> {
        if self.resident { None } else { self.running(source) }
    }

    pub fn note_failure(&mut self, error: &Error) {
        self.shuns_gpu |= matches!(error.cause(), Error::Device(_));
    }

    pub fn vacate(&mut self, seat: Taken) {
        self.cohorts[seat.source as usize].leave(seat.slot);
        self.rows.give_back(seat.row);
        #[cfg(feature = "gpu")]
        self.stale_rows.extend(self.resident.then_some(seat.row));
    }
}

type AnyNetwork = (With<Network>, Allow<Disabled>);

/// Holds the runtime, except while it is lent out. Taking a box costs less than taking a resource.
#[derive(Resource)]
struct Home(Option<Box<Runtime>>);

pub struct Runtime {
    pub hardware: Hardware,
    /// How many ticks have had their births. With the agents' ids, it is the position of every random stream.
    pub tick: u64,
    /// A seat names its engine by its index here.
    pub engines: Vec<Option<Engine>>,
    pub by_network: EntityHashMap<u32>,
    indices: Numbers,
    networks: Option<QueryState<Entity, AnyNetwork>>,
    #[cfg(feature = "gpu")]
    pub staggered: crate::resident::Staggered,
}

impl Runtime {
    /// A world that has a runtime keeps it.
    pub fn install(world: &mut World, hardware: Hardware) {
        let (tick, engines, by_network, indices, networks) = Default::default();
        let runtime = Self {
            hardware,
            tick,
            engines,
            by_network,
            indices,
            networks,
            #[cfg(feature = "gpu")]
            staggered: Default::default(),
        };
        world.get_resource_or_insert_with(|| Home(Some(Box::new(runtime))));
    }

    pub fn of(world: &mut World) -> Option<&mut Self> {
        world.get_resource_mut::<Home>()?.into_inner().0.as_deref_mut()
    }

    /// Lends out the runtime beside its world. `work` must not trigger observers, which might need it.
    pub fn scope<T>(world: &mut World, work: impl FnOnce(&mut World, &mut Self) -> T) -> Result<T> {
        let missing =
            || Error::Missing("neurula is not in this world; add `NeuralPlugin` or call `install`".into());
        let mut runtime =
            world.get_resource_mut::<Home>().and_then(|mut home| home.0.take()).ok_or_else(missing)?;
        let result = work(world, &mut runtime);
        world.resource_mut::<Home>().0 = Some(runtime);
        Ok(result)
    }

    /// The engine of a seat. Seats are cleared before their engine goes.
    #[inline(always)]
    pub fn engine(&mut self, index: u32) -> &mut Engine {
        self.engines[index as usize].as_mut().expect("a seat outlives no engine")
    }

    #[inline(always)]
    pub fn cohort(&mut self, seat: Taken) -> &mut Cohort {
        &mut self.engine(seat.engine).cohorts[seat.source as usize]
    }

    /// Drops the engines of despawned networks, and gives each new network one.
    pub fn follow_networks(&mut self, world: &mut World) {
        for (index, place) in (0..).zip(&mut self.engines) {
            let Some(engine) = place.take_if(|engine| world.get::<Network>(engine.network).is_none()) else {
                continue;
            };
            self.by_network.remove(&engine.network);
            self.indices.give_back(index);
            world.resource_mut::<Roll>().deaths.retain(|(_, seat)| seat.engine != index);
            // Its agents wait to be born again, which reports that they have no network.
            let agents = |cohort: &Cohort| {
                cohort.taken().into_iter().map(|slot| cohort.occupant(slot).agent).collect::<Vec<_>>()
            };
            for agent in engine.cohorts.iter().flat_map(agents) {
                if let Some(mut seat) =
                    world.get_mut::<Seat>(agent).filter(|seat| seat.0.is_some_and(|s| s.engine == index))
                {
                    seat.0 = None;
                    world.resource_mut::<Roll>().births.push(agent);
                }
            }
        }
        for network in self.networks.get_or_insert_with(|| world.query_filtered()).iter(world) {
            self.by_network.entry(network).or_insert_with(|| {
                let index = self.indices.take();
                self.engines.resize_with(self.indices.end, || None);
                self.engines[index as usize] = Some(Engine::new(network));
                index
            });
        }
    }
}
