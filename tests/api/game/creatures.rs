use neurula::{BodyGenes, Egg, Gene, Snapshot, Traits, dna::Creature, prelude::*};

use super::remembering;
use crate::support::*;

fn through_json(creature: &Creature) -> Creature {
    serde_json::from_str(&serde_json::to_string(creature).unwrap()).unwrap()
}

#[test]
fn a_creature_goes_on_in_another_world_and_mates_there() {
    for (from, to) in backends().into_iter().zip(backends().into_iter().rev()) {
        let (mut home, mut away) = (Simulation::new(), Simulation::new());
        let (network, other) = (home.network(stateful(), from), away.network(stateful().seed(5), to));
        let genes = BodyGenes::new([Gene::new("size", 1.0, 0.0..=9.0)]).unwrap();
        home.world.entity_mut(network).insert(genes.clone());
        away.world.entity_mut(other).insert(genes);
        let mother = home.agent(Brain::random(network, 1));
        let agent = home.agent(Brain::child_of(mother).mutated(0.1));
        let (input, mut outputs) = (random(1, 6 * 7), [Vec::new()]);
        home.feed(&[agent], &input[..24], &mut outputs);

        let creature = through_json(&Creature::of(&mut home.world, agent).unwrap());
        let (local, guest) =
            (away.agent(Brain::random(other, 2)), away.agent(Brain::from_creature(other, creature)));
        away.feed(&[guest], &input[24..], &mut outputs);
        home.assert_matches(agent, &input, &outputs[0]);
        assert_eq!(away.lineage(guest), home.lineage(agent));
        let size = home.world.get::<Traits>(agent).unwrap()["size"];
        assert!(size != 1.0 && away.world.get::<Traits>(guest).unwrap()["size"] == size);

        let child = away.agent(Brain::crossed(guest, local, Crossover::Uniform));
        away.tick();
        assert_eq!(
            (away.lineage(child).parents(), away.lineage(child).generation()),
            (&[home.lineage(agent).id(), 2][..], 2)
        );
    }
}

#[test]
fn a_creature_keeps_the_late_output_that_it_is_owed_also_while_it_waits_in_a_snapshot() {
    for backend in backends() {
        let [mut home, mut away, mut restored] = [(); 3].map(|()| Simulation::new());
        let [network, other] = [&mut home, &mut away].map(|sim| {
            let network = sim.network(remembering(), backend);
            sim.world.entity_mut(network).insert(OneTickLate::default()).id()
        });
        let (agent, local) = (home.agent(Brain::random(network, 1)), away.agent(Brain::random(other, 2)));
        home.feed(&[agent], &random(1, 3), &mut []);
        away.feed(&[local], &random(2, 3), &mut []);
        let guest = away.agent(Brain::from_creature(other, Creature::of(&mut home.world, agent).unwrap()));
        let mut bytes = Vec::new();
        Snapshot::write(&mut away.world, &mut bytes, &()).unwrap();
        let entities =
            Snapshot::from_bytes(bytes).unwrap().restore::<()>(&mut restored.world).unwrap().entities;
        for seed in 3..5 {
            home.feed(&[agent], &random(seed, 3), &mut []);
            away.feed(&[guest], &random(seed, 3), &mut []);
            restored.feed(&[entities[&guest]], &random(seed, 3), &mut []);
            assert!(home.output(agent).len() == 2 && away.output(guest) == home.output(agent));
            assert_eq!(
                (restored.output(entities[&guest]), restored.output(entities[&local])),
                (home.output(agent), away.output(local))
            );
        }
    }
}

#[test]
fn a_creature_that_is_damaged_newer_or_of_another_network_is_refused() {
    let mut sim = Simulation::new();
    let window = |steps| Network::builder(2).layer(Attention::new(1).window(steps).named("eye"));
    let [network, narrow, other] =
        [window(4), window(2), remembering()].map(|network| sim.network(network, Backend::Cpu));
    let agent = sim.agent(Brain::random(network, 1));
    sim.feed(&[agent], &random(1, 6), &mut []);
    let creature = Creature::of(&mut sim.world, agent).unwrap();
    for (network, words) in [
        (narrow, ["state is of another network", "`eye`"]),
        (other, ["genome is of another network", "stem"]),
    ] {
        let guest = sim.agent(Brain::from_creature(network, creature.clone()));
        assert_mentions(&sim.try_tick()[0].1, &words);
        sim.world.despawn(guest);
    }
    let damage = |edit: fn(&mut serde_json::Value)| {
        let mut stored = serde_json::to_value(&creature).unwrap();
        edit(&mut stored);
        serde_json::from_value::<Creature>(stored).unwrap_err()
    };
    assert_mentions(damage(|stored| stored["version"] = 2.into()), &["version 2", "upgrade"]);
    assert_mentions(
        damage(|stored| stored["state"]["values"] = serde_json::json!([1.0])),
        &["state is damaged"],
    );
    assert_mentions(
        damage(|stored| stored["state"]["parts"][0][0]["columns"] = 0.into()),
        &["state is damaged"],
    );
}

#[test]
fn an_egg_hatches_after_its_parents_have_died() {
    for backend in backends() {
        let mut sim = Simulation::new();
        let network = sim.network(remembering(), backend);
        let parents = [1, 2].map(|key| sim.agent(Brain::random(network, key)));
        sim.tick();
        let genomes = parents.map(|parent| sim.genome(parent));
        let egg = sim.agent(Brain::crossed(parents[0], parents[1], Crossover::Uniform));
        sim.world.entity_mut(egg).insert(Egg);
        parents.into_iter().for_each(|parent| _ = sim.world.despawn(parent));
        (0..3).for_each(|seed| sim.feed(&[egg], &random(seed, 3), &mut []));
        assert!(sim.output(egg).is_empty());

        let (mut bytes, mut later) = (Vec::new(), Simulation::new());
        Snapshot::write(&mut sim.world, &mut bytes, &()).unwrap();
        let egg =
            Snapshot::from_bytes(bytes).unwrap().restore::<()>(&mut later.world).unwrap().entities[&egg];
        assert!(later.world.entity_mut(egg).take::<Egg>().is_some());
        later.feed(&[egg], &random(7, 6), &mut []);
        later.assert_matches(egg, &random(7, 6), &later.output(egg));
        assert_eq!(later.lineage(egg).parents(), [1, 2]);
        assert!(
            later
                .genome(egg)
                .iter()
                .enumerate()
                .all(|(gene, &own)| genomes.iter().any(|parent| parent[gene] == own))
        );
    }
}

#[test]
fn genomes_are_crossed_and_mutated_as_at_a_birth() {
    let layers = Network::builder(30)
        .layer(Linear::new(40).named("stem"))
        .layer(Linear::new(8).dtype(DType::F16))
        .layer(Topology::new(2));
    let blueprint = layers.build().unwrap().freeze(&["stem"]).unwrap();
    let mut sim = Simulation::new();
    let network = blueprint.clone().spawn_in(&mut sim.world);
    let parents = [1, 2].map(|key| sim.agent(Brain::random(network, key)));
    let [mother, father] = parents.map(|parent| dna::flatten(&mut sim.world, parent).unwrap());
    // A child's noise follows from its id and its tick of birth, which is 0 here.
    let mutation = Mutation::new(0.3).rate(0.5);
    let mutant = sim.agent(Brain::child_of(parents[0]).mutated(mutation.clone()));
    let crossovers = [Crossover::Uniform, Crossover::Point, Crossover::PerLayer, Crossover::Blend];
    let children = crossovers.map(|crossover| sim.agent(Brain::crossed(parents[0], parents[1], crossover)));
    sim.tick();
    let mutated = blueprint.mutate(&mother, mutation, sim.lineage(mutant).id()).unwrap();
    assert!(
        mutated.values() == sim.genome(mutant)
            && mutated != mother
            && mutated.tensor("stem.weight") == mother.tensor("stem.weight")
    );
    for (crossover, child) in crossovers.into_iter().zip(children) {
        assert_eq!(
            blueprint.cross(&mother, &father, crossover, sim.lineage(child).id()).unwrap().values(),
            sim.genome(child)
        );
    }
    let stranger = remembering().build().unwrap().genome();
    assert_mentions(
        blueprint.cross(&mother, &stranger, Crossover::Uniform, 0).unwrap_err(),
        &["another network"],
    );
    assert_mentions(blueprint.mutate(&mother, -1.0, 0).unwrap_err(), &["scale", "-1"]);
}
