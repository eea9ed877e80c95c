//! A whole simulation, in which parallel systems feed, breed and kill the agents of two networks.

use std::hash::{DefaultHasher, Hash, Hasher};

use neurula::{Noise, Seat, bevy_ecs::prelude::*, prelude::*};
use serde::{Deserialize, Serialize};

use crate::support::*;

#[derive(Component, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Body {
    age: u32,
    energy: f32,
}

pub type Creature = (Body, Input<6>, Output<3>);

fn sense(mut creatures: Query<(&Body, &Output<3>, &mut Input<6>)>) {
    creatures.par_iter_mut().for_each(|(body, &Output([a, b, c]), mut input)| {
        input.0 = [a, b, c, body.energy.sin(), (body.age as f32).cos(), 1.0];
    });
}

/// When a creature dies follows from its outputs, so one wrong bit changes the whole future. It leaves one
/// child or, while there is room, two.
fn live(commands: ParallelCommands, mut creatures: Query<(Entity, &Lineage, &Output<3>, &mut Body)>) {
    let is_crowded = creatures.count() > 150;
    creatures.par_iter_mut().for_each(|(mother, lineage, output, mut body)| {
        body.age += 1;
        body.energy += output.0[0];
        let fate = Noise::new(lineage.id()).fork(body.age.into()).bits(body.energy.to_bits().into());
        if fate.is_multiple_of(16) {
            commands.command_scope(|mut commands| {
                for sibling in 0..if is_crowded { fate >> 8 & 1 } else { 2 } {
                    let brain = Brain::child_of(mother).mutated(Mutation::new(0.05).rate(0.5));
                    commands.spawn((brain, Creature::default(), ThinkEvery(1 + sibling as u32)));
                }
                commands.entity(mother).despawn();
            });
        }
    });
}

/// Runs beside `live`. The two oldest ids have a child, if they are of one network.
fn court(mut commands: Commands, creatures: Query<(Entity, &Lineage, &Brain)>) {
    let mut creatures: Vec<_> = creatures.iter().collect();
    creatures.sort_by_key(|(_, lineage, _)| (lineage.birth_tick(), lineage.id()));
    if let [mother, father, ..] = creatures[..]
        && mother.2.network() == father.2.network()
    {
        commands.spawn((Brain::crossed(mother.0, father.0, Crossover::Uniform), Creature::default()));
    }
}

pub fn empty_world(threads: usize) -> Simulation {
    let mut simulation = Simulation::on(Hardware::default().threads(threads).unwrap());
    let after = (live, court).after(NeuralSystems::Forward);
    simulation.schedule.add_systems((sense.before(NeuralSystems::Dispatch), after));
    simulation
}

pub fn living_world(threads: usize, backend: Backend) -> Simulation {
    let mut simulation = empty_world(threads);
    let wide = Network::builder(6)
        .layer(Linear::new(48).activation(Tanh))
        .layer(Gru::new(32).dtype(DType::F16))
        .layer(Attention::new(2).window(3))
        .layer(Linear::new(3));
    let networks = [stateful(), wide].map(|network| simulation.network(network, backend));
    simulation.world.entity_mut(networks[1]).insert(OneTickLate::default());
    simulation
        .world
        .spawn_batch((0..100).map(|key| (Brain::random(networks[key % 2], key as u64), Creature::default())));
    simulation
}

/// Covers the ids, rows, bodies, outputs and genomes of all that have been born.
pub fn world_hash(simulation: &mut Simulation) -> u64 {
    let mut query = simulation.world.query::<(Entity, &Lineage, &Seat, &Body, &Output<3>)>();
    let summary = |(agent, lineage, seat, body, output): (Entity, &Lineage, &Seat, &Body, &Output<3>)| {
        (
            (
                lineage.id(),
                lineage.generation(),
                seat.row(),
                body.energy.to_bits(),
                output.0.map(f32::to_bits),
            ),
            agent,
        )
    };
    let mut creatures: Vec<_> = query.iter(&simulation.world).map(summary).collect();
    creatures.sort();
    assert!(creatures.len() > 50, "the world has died out");
    let mut hasher = DefaultHasher::new();
    for (summary, agent) in creatures {
        (summary, bytemuck::cast_slice::<f32, u32>(&simulation.genome(agent))).hash(&mut hasher);
    }
    hasher.finish()
}

#[test]
fn the_world_is_the_same_on_one_two_and_seven_threads_after_a_thousand_ticks() {
    let hashes = [1, 2, 7].map(|threads| {
        let mut simulation = living_world(threads, Backend::Cpu);
        (0..1000).for_each(|_| simulation.tick());
        let mut query = simulation.world.query::<(&Lineage, &Seat)>();
        let creatures: Vec<_> = query.iter(&simulation.world).collect();
        assert!(creatures.iter().all(|(lineage, _)| lineage.generation() > 20));
        assert!(creatures.iter().any(|(lineage, _)| lineage.parents().len() == 2));
        assert!(creatures.iter().all(|(_, seat)| seat.row() < Some(250)), "rows are not reused");
        world_hash(&mut simulation)
    });
    assert_eq!(hashes, [hashes[0]; 3]);
}

#[test]
fn under_churn_each_output_is_that_of_the_agents_genome_run_alone() {
    for backend in backends() {
        let mut simulation = Simulation::new();
        let network = simulation.network(stateful(), backend);
        let mut lives: Vec<(Entity, Vec<f32>, Vec<f32>)> = (0..40)
            .map(|key| (simulation.agent(Brain::random(network, key)), Vec::new(), Vec::new()))
            .collect();
        for tick in 0..12 {
            // Two of them are sick, in the midst of the others.
            let sick =
                Vec::from_iter(lives.iter().map(|life| life.0).filter(|agent| agent.index_u32() % 20 == 0));
            for (agent, inputs, _) in &mut lives {
                let is_sick = sick.contains(agent);
                let input = if is_sick { vec![f32::NAN; 6] } else { random(agent.to_bits() ^ tick << 20, 6) };
                simulation.give(*agent, &input);
                inputs.extend(input);
            }
            simulation.tick_with_nan(&sick);
            lives.iter_mut().for_each(|(agent, _, outputs)| outputs.extend(simulation.output(*agent)));
            for turn in 0..3 * u64::from(tick < 11) {
                let [victim, mother] =
                    [0, 1].map(|draw| (Noise::new(tick).bits(2 * turn + draw) % 40) as usize);
                let child = simulation.agent(Brain::child_of(lives[mother].0).mutated(0.1));
                simulation.genome(child);
                simulation
                    .world
                    .despawn(std::mem::replace(&mut lives[victim], (child, Vec::new(), Vec::new())).0);
            }
        }
        for (agent, inputs, outputs) in lives.into_iter().filter(|life| !life.1[0].is_nan()) {
            simulation.assert_matches(agent, &inputs, &outputs);
            let genome = dna::flatten(&mut simulation.world, agent).unwrap();
            let mut alone = Simulation::new();
            let network = alone.network(stateful(), backend);
            let (hermit, mut history) = (alone.agent(Brain::from_genome(network, genome)), [Vec::new()]);
            inputs.chunks(6).for_each(|input| alone.feed(&[hermit], input, &mut history));
            assert_eq!(history[0], outputs);
        }
    }
}
