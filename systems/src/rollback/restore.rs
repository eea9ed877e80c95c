//! From a frame back to the world.
//!
//! All that can be refused is checked first. Then each agent of the frame gets its entity, the executors go back, and only then
//! do entities change, so that observers find the executors in step with them.

use std::collections::HashMap;

use bevy_ecs::{
    entity::{EntityHashMap, EntityHashSet},
    prelude::*,
};
use neurula_tensor::{Context, GraphInternals, Result, Source, ensure};

use super::{Frame, NetworkFrame};
use crate::{
    components::{brain::Brain, lineage::Lineage, seat::Seat, species::Species, traits::Traits},
    forward::{held_outputs::HeldOutputs, restored_ports::set_ports},
    lifecycle::settle,
    network::tree,
    plan,
    resources::{
        executors::{Executors, NetworkState, is_alive},
        faults::place,
        lifecycle_queue::{AgentLocation, LifecycleQueue},
    },
    snapshot::conceive,
};

impl Frame {
    /// Puts the world that it was taken from back as it was. Call it between ticks, as often as you like.
    ///
    /// An agent that has lived through it all keeps its entity. One that was spawned since is despawned, and one that was
    /// despawned comes back as a new entity. The result has today's entity for each agent of the frame.
    ///
    /// It is refused, and changes nothing, if one of its networks has been despawned or has other layers.
    pub fn restore(&self, world: &mut World) -> Result<EntityHashMap<Entity>> {
        ensure!(
            world.id() == self.world,
            Invalid,
            "the frame is of another world; use a `Snapshot` for that"
        );
        settle(world)?;
        Executors::scope(world, |world, executors| {
            self.networks
                .iter()
                .try_for_each(|network| network.prepare(executors).at(|| place(world, network.entity)))
        })??;
        let (mut successors, mut survivors, mut present) =
            (EntityHashMap::new(), EntityHashSet::new(), Vec::new());
        Executors::scope(world, |world, executors| {
            present.extend(
                world
                    .resource::<LifecycleQueue>()
                    .births
                    .iter()
                    .filter(|&&agent| world.get::<Brain>(agent).is_some()),
            );
            for network in executors.iter_mut() {
                present.extend(
                    network.occupants().filter(|&occupant| is_alive(world, occupant)).map(|(agent, _)| agent),
                );
            }
            for network in &self.networks {
                successors.extend(network.survivors(world, executors.network(network.index)));
            }
        })?;
        survivors.extend(successors.values());
        let mut claimed = survivors.clone();
        for &agent in &self.agents {
            successors.entry(agent).or_insert_with(|| {
                if world.get_entity(agent).is_ok() && claimed.insert(agent) {
                    agent
                } else {
                    world.spawn_empty().id()
                }
            });
        }
        let (locations, rewound) =
            Executors::scope(world, |world, executors| self.rewind(world, executors, &successors))?;

        // These come first, since a relationship of the user's may tie a survivor to an agent that is about to be despawned.
        let agents = Vec::from_iter(self.agents.iter().map(|agent| successors[agent]));
        self.components.iter().for_each(|column| column(world, &agents, &mut successors));
        present.retain(|agent| !claimed.contains(agent));
        present.into_iter().for_each(|agent| self.undo(world, agent, &claimed));
        set_ports(world, &agents, &self.ports);
        for network in &self.networks {
            network.seat(world, &successors, &survivors, &locations);
        }
        self.requeue(world, &successors, &locations);
        for network in &self.networks {
            network.ancestry.clone().restore(world, network.entity)?;
        }
        rewound.map(|()| successors)
    }

    /// Despawns an agent that is not in the frame, or only takes its brain if its entity is older. Those of its `Children`
    /// that are older, or are among the frame's `agents`, stay.
    fn undo(&self, world: &mut World, agent: Entity, agents: &EntityHashSet) {
        let is_newer = |world: &World, entity: Entity| {
            world
                .get_entity(entity)
                .is_ok_and(|entity| entity.spawn_tick().is_newer_than(self.taken, world.read_change_tick()))
        };
        if !is_newer(world, agent) {
            return world
                .get_entity_mut(agent)
                .into_iter()
                .for_each(|mut agent| _ = agent.remove::<(Brain, Lineage, Species, Traits)>());
        }
        let mut holders = vec![agent];
        while let Some(holder) = holders.pop() {
            for child in Vec::from_iter(world.get::<Children>(holder).into_iter().flatten().copied()) {
                if is_newer(world, child) && !agents.contains(&child) {
                    holders.push(child);
                } else {
                    world.entity_mut(child).remove::<ChildOf>();
                }
            }
        }
        world.try_despawn(agent).ok();
    }

    /// Has the executors go back, and leaves their agents without seats. Returns each one's location by its network and row,
    /// and whether the devices took it all.
    fn rewind(
        &self,
        world: &mut World,
        executors: &mut Executors,
        successors: &EntityHashMap<Entity>,
    ) -> (Locations, Result<()>) {
        let (mut locations, mut rewound) = (HashMap::new(), Ok(()));
        executors.tick = self.tick;
        for frame in &self.networks {
            let network = executors.network(frame.index);
            for (agent, _) in
                Vec::from_iter(network.occupants().filter(|&occupant| is_alive(world, occupant)))
            {
                world.get_mut::<Seat>(agent).expect("it is alive").0 = None;
            }
            rewound = rewound.and(frame.rewind(world, network, successors).at(|| place(world, frame.entity)));
            locations.extend(network.occupants().map(|(_, at)| ((frame.entity, at.row), at)));
        }
        let rewound_networks =
            std::collections::HashSet::<_>::from_iter(self.networks.iter().map(|network| network.index));
        world.resource_mut::<LifecycleQueue>().forget(|at| rewound_networks.contains(&at.network));
        (locations, rewound)
    }

    /// Brings back the births, the deaths and the outputs that waited.
    fn requeue(&self, world: &mut World, successors: &EntityHashMap<Entity>, locations: &Locations) {
        let successor = |agent: &Entity| *successors.get(agent).unwrap_or(agent);
        let networks =
            HashMap::<_, _>::from_iter(self.networks.iter().map(|network| (network.index, network.entity)));
        let moved = |at: &AgentLocation| locations.get(&(*networks.get(&at.network)?, at.row)).copied();
        let mut queue = world.resource_mut::<LifecycleQueue>();
        queue.births.clear();
        queue.deferred.clear();
        self.deaths.iter().for_each(|(agent, at)| {
            moved(at).into_iter().for_each(|at| queue.add_death(successor(agent), at))
        });
        for (agent, record) in &self.unborn {
            conceive(world, successor(agent), record.clone(), &|entity| successor(&entity), locations);
        }
        let mut queue = world.resource_mut::<LifecycleQueue>();
        queue.given_lineages =
            self.given_lineages.iter().map(|(agent, &descent)| (successor(agent), descent)).collect();
        queue.given_traits =
            self.given_traits.iter().map(|(agent, values)| (successor(agent), values.clone())).collect();
        let held = self.held_outputs.iter().map(|(agent, held)| (successor(agent), held.clone()));
        world.resource_mut::<HeldOutputs>().0 = held.collect();
    }
}

/// By network and row.
type Locations = HashMap<(Entity, u32), AgentLocation>;

impl NetworkFrame {
    /// Fails unless its network can go back. It changes nothing but the room there.
    fn prepare(&self, executors: &mut Executors) -> Result<()> {
        let exists = executors.by_entity.get(&self.entity) == Some(&self.index);
        ensure!(exists, Missing, "it has been despawned since the frame was taken");
        let network = executors.network(self.index);
        network.executor.halted().cloned().map_or(Ok(()), Err)?;
        let [then, now] = [&self.blueprint, &network.planned()?.blueprint]
            .map(|blueprint| (blueprint.layout(), blueprint.lowered.graph.states()));
        let is_same = then == now && network.seen.as_ref().is_some_and(|(layers, _)| *layers == self.layers);
        ensure!(is_same, Invalid, "it has other layers than when the frame was taken");
        network.executor.make_room_for(&self.executor)
    }

    /// Its agents that are alive in `network`, each with the entity that it has there. After an earlier rollback, that may be
    /// another than in the frame.
    fn survivors(&self, world: &World, network: &NetworkState) -> Vec<(Entity, Entity)> {
        let living = network.occupants().filter(|&occupant| is_alive(world, occupant));
        let descent = |at: AgentLocation| network.executor.pool(at.source).occupant(at.slot).descent;
        let by_row =
            foldhash::HashMap::from_iter(living.map(|(agent, at)| (at.row, (agent, at.source, descent(at)))));
        let was_alive = foldhash::HashSet::from_iter(self.living.iter().map(|(_, at, _)| at.row));
        let survivor = |(source, then): (Source, &neurula_runtime::Occupant)| {
            let &(agent, ..) =
                by_row.get(&then.row).filter(|now| (now.1, now.2) == (source, then.descent))?;
            was_alive.contains(&then.row).then(|| (Entity::from_bits(then.owner), agent))
        };
        self.executor.occupants().filter_map(survivor).collect()
    }

    fn rewind(
        &self,
        world: &mut World,
        network: &mut NetworkState,
        successors: &EntityHashMap<Entity>,
    ) -> Result<()> {
        tree::write_back(world, self.entity, self.blueprint.layers());
        plan::replan_changed(world, [&mut *network]);
        let mut owner = |occupant: &neurula_runtime::Occupant| {
            successors.get(&Entity::from_bits(occupant.owner)).map_or(occupant.owner, |agent| agent.to_bits())
        };
        let rewound = network.executor.rewind(&self.executor, &mut owner);
        (network.tick, network.siblings) = (self.tick, self.siblings.clone());
        network.founders.clear();
        let was_alive = foldhash::HashSet::from_iter(self.living.iter().map(|(_, at, _)| at.row));
        for (_, occupant) in
            self.executor.occupants().filter(|(_, occupant)| was_alive.contains(&occupant.row))
        {
            network.register(Entity::from_bits(owner(occupant)), occupant.descent);
        }
        #[cfg(feature = "gpu")]
        if let Some(resident) = world.get::<crate::components::resident::Resident>(self.entity) {
            return rewound.and(resident.overwrite(&self.buffers));
        }
        rewound
    }

    /// Gives its living their seats, and those that are no `survivors` their brains too.
    fn seat(
        &self,
        world: &mut World,
        successors: &EntityHashMap<Entity>,
        survivors: &EntityHashSet,
        locations: &Locations,
    ) {
        for &(agent, then, perturbation) in &self.living {
            let (agent, at) = (
                successors[&agent],
                locations.get(&(self.entity, then.row)).map(|&at| AgentLocation { phase: then.phase, ..at }),
            );
            let Ok(mut entity) = world.get_entity_mut(agent) else {
                // An observer has despawned it.
                at.into_iter().for_each(|at| world.resource_mut::<LifecycleQueue>().add_death(agent, at));
                continue;
            };
            match entity.get_mut::<Seat>().filter(|_| survivors.contains(&agent)) {
                Some(mut seat) => seat.0 = at,
                None => _ = entity.insert((Brain::seated(self.entity, then.source, perturbation), Seat(at))),
            }
        }
    }
}
