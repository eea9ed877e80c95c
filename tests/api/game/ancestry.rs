use std::collections::{BTreeMap, BTreeSet};

use neurula::{
    BodyGenes, FamilyTree, Gene, Noise, Speciation, Species, Traits, bevy_ecs::prelude::*, prelude::*,
};

use super::{euclidean, living};
use crate::support::*;

fn small() -> neurula::NetworkBuilder {
    Network::builder(10).layer(Linear::new(10))
}

fn value(sim: &Simulation, agent: Entity, name: &str) -> f64 {
    sim.world.get::<Traits>(agent).unwrap()[name].into()
}

#[test]
fn traits_are_crossed_and_mutated_with_the_brain() {
    let mut by_backend = Vec::new();
    for backend in backends() {
        let mut sim = Simulation::new();
        let network = sim.network(small(), backend);
        let genes = [
            Gene::new("size", 50.0, 0.0..=100.0).deviation(0.02),
            Gene::new("rate", 0.01, 1e-4..=1.0).logarithmic(),
            Gene::new("edge", 1.0, 0.0..=1.0),
        ];
        sim.world.entity_mut(network).insert(BodyGenes::new(genes).unwrap());
        let mother = sim.agent(Brain::random(network, 1));
        let father = sim.agent(Brain::random(network, 2));
        sim.world.commands().entity(father).queue(Traits::set([("size", 70.0), ("rate", 5.0)]));
        sim.world.flush();
        sim.tick();
        assert_eq!(
            Vec::from_iter(sim.world.get::<Traits>(father).unwrap().iter()),
            [("size", 70.0), ("rate", 1.0), ("edge", 1.0)]
        );
        let genomes = [mother, father].map(|parent| sim.genome(parent));

        let mut litter =
            |count, brain: &dyn Fn() -> Brain| Vec::from_iter((0..count).map(|_| sim.agent(brain())));
        let mutants = litter(2000, &|| Brain::child_of(mother).mutated(Mutation::new(0.1).rate(0.5)));
        let mixed = litter(400, &|| Brain::crossed(mother, father, Crossover::Uniform));
        let blended = litter(20, &|| Brain::crossed(mother, father, Crossover::Blend));
        let untouched =
            litter(20, &|| Brain::child_of(mother).mutated(Mutation::new(0.1).layers(["0"])).mutated(0.0));
        [mother, father].into_iter().for_each(|parent| _ = sim.world.despawn(parent));
        sim.tick();

        let steps: [(&str, &dyn Fn(f64) -> f64); 3] = [
            ("size", &|size| (size - 50.0) / 2.0),
            ("rate", &|rate| (rate / f64::from(0.01f32)).ln() / (0.05 * 1e4f64.ln())),
            ("edge", &|edge| (edge - 1.0) / 0.05),
        ];
        for (name, step) in steps {
            let steps = Vec::from_iter(
                mutants.iter().map(|&agent| step(value(&sim, agent, name))).filter(|&step| step != 0.0),
            );
            let (count, mean) = (steps.len() as f64, steps.iter().sum::<f64>() / steps.len() as f64);
            let square = steps.iter().map(|step| step * step).sum::<f64>() / count;
            // A normal that is reflected at its centre has the mean √(2/π).
            let expected = if name == "edge" { -0.798 } else { 0.0 };
            assert!(
                (count - 1000.0).abs() < 90.0
                    && (mean - expected).abs() < 0.12
                    && (square - 1.0).abs() < 0.18,
                "{name}: {count} {mean} {square}"
            );
        }
        let mut kinds = BTreeMap::<_, i32>::new();
        mixed.iter().for_each(|&agent| {
            *kinds
                .entry((value(&sim, agent, "size") as u32, value(&sim, agent, "rate") == 1.0))
                .or_default() += 1
        });
        assert!(
            kinds.keys().eq(&[(50, false), (50, true), (70, false), (70, true)])
                && kinds.values().all(|count| (count - 100).abs() < 35),
            "{kinds:?}"
        );
        for agent in blended {
            let share = euclidean(&sim.genome(agent), &genomes[0]) / euclidean(&genomes[1], &genomes[0]);
            assert!((value(&sim, agent, "size") - (50.0 + 20.0 * share)).abs() < 1e-3);
        }
        assert!(untouched.iter().all(|&agent| value(&sim, agent, "size") == 50.0));
        by_backend.push(Vec::from_iter(mutants.iter().map(|&agent| value(&sim, agent, "size"))));
    }
    assert_eq!(by_backend.first(), by_backend.last());
}

#[test]
fn genes_come_and_go_while_agents_live() {
    let mut sim = Simulation::new();
    let network = sim.network(small(), Backend::Cpu);
    let (agent, gene) =
        (sim.agent(Brain::random(network, 1)), |name, start| Gene::new(name, start, 0.0..=10.0));
    sim.tick();
    Traits::set([("size", 2.0)])(sim.world.entity_mut(agent));
    assert_mentions(&sim.try_tick()[0].1, &["no `BodyGenes`"]);
    sim.world.entity_mut(network).insert(BodyGenes::new([gene("speed", 1.0), gene("size", 2.0)]).unwrap());
    sim.tick();
    let earlier = sim.world.get::<Traits>(agent).unwrap().clone();
    Traits::set([("speed", 9.0)])(sim.world.entity_mut(agent));
    sim.tick();
    sim.world.entity_mut(agent).insert(earlier);
    let heir = sim.agent(Brain::child_of(agent));
    sim.tick();
    assert_eq!(value(&sim, heir, "speed"), 1.0);
    Traits::set([("size", 7.0), ("sise", 1.0)])(sim.world.entity_mut(agent));
    assert_mentions(&sim.try_tick()[0].1, &["`sise`", "speed, size"]);
    sim.world.entity_mut(network).insert(BodyGenes::new([gene("size", 2.0), gene("armour", 3.0)]).unwrap());
    let child = sim.agent(Brain::child_of(agent));
    sim.tick();
    for agent in [agent, child] {
        assert_eq!(
            Vec::from_iter(sim.world.get::<Traits>(agent).unwrap().iter()),
            [("size", 7.0), ("armour", 3.0)]
        );
    }
    let plain = sim.network(small(), Backend::Cpu);
    sim.world.entity_mut(child).insert(Brain::shared(plain));
    sim.tick();
    assert!(sim.world.get::<Traits>(child).is_none());
    sim.world.entity_mut(network).remove::<BodyGenes>();
    sim.tick();
    assert!(sim.world.get::<Traits>(agent).is_none());

    for (genes, words) in [
        (vec![gene("a", 11.0)], "starts at 11"),
        (vec![gene("a", 1.0).logarithmic()], "above 0"),
        (vec![gene("a", 1.0).deviation(f32::NAN)], "deviation"),
        (vec![Gene::new("a", 0.0, 0.0..=f32::INFINITY)], "finite range"),
        (vec![gene("a", 1.0), gene("a", 2.0)], "two genes"),
    ] {
        assert_mentions(BodyGenes::new(genes).unwrap_err(), &["`a`", words]);
    }
}

/// Replaces this many agents by mutated children of others, all chosen at random. Returns each child with its mother.
fn turn_over(sim: &mut Simulation, count: u64, noise: Noise, scale: f32) -> Vec<[Entity; 2]> {
    let agents = living(&mut sim.world);
    let draw = |index| agents[noise.bits(index) as usize % agents.len()];
    let dead = BTreeSet::from_iter((0..count).map(draw));
    let births = (count..)
        .take(dead.len())
        .map(|index| [sim.agent(Brain::child_of(draw(index)).mutated(scale)), draw(index)])
        .collect();
    dead.into_iter().for_each(|agent| _ = sim.world.despawn(agent));
    births
}

/// Checks the sizes that `network` lists against its agents' components, and returns them.
fn sizes(sim: &mut Simulation, network: Entity) -> BTreeMap<Species, usize> {
    let mut counted = BTreeMap::new();
    sim.world
        .query::<&Species>()
        .iter(&sim.world)
        .for_each(|&species| *counted.entry(species).or_default() += 1);
    let listed =
        sim.world.get::<Speciation>(network).unwrap().living().map(|living| (living.species, living.size));
    assert_eq!(BTreeMap::from_iter(listed), counted);
    counted
}

/// The model keeps each species' type, and each agent's species and estimate of its squared distance from that.
#[test]
fn species_follow_a_plain_model() {
    const THRESHOLD: f64 = 2.0;
    for backend in backends() {
        let mut sim = Simulation::new();
        let network = sim.network(small(), backend);
        sim.world.entity_mut(network).insert(Speciation::fixed(THRESHOLD as f32));
        let mut births = Vec::from_iter(
            (0..40).map(|key| [sim.agent(Brain::from_template(network).key(key)), Entity::PLACEHOLDER]),
        );
        let (mut types, mut members) = (Vec::<Vec<f32>>::new(), BTreeMap::<Entity, (usize, f64)>::new());
        for tick in 0..120 {
            sim.tick();
            births.sort_by_key(|&[child, _]| sim.lineage(child).id());
            let inherited = births.iter().filter_map(|[child, mother]| {
                members.get(mother).map(|&(species, drift)| (*child, (species, drift + 110.0 * 0.07 * 0.07)))
            });
            members.extend(Vec::from_iter(inherited));
            for &[child, _] in births
                .iter()
                .filter(|[child, _]| members.get(child).is_none_or(|(_, drift)| drift.sqrt() > THRESHOLD))
                .collect::<Vec<_>>()
            {
                let genome = sim.genome(child);
                let distance = |species: usize| (species, euclidean(&genome, &types[species]));
                let own = members
                    .get(&child)
                    .map(|&(species, _)| distance(species))
                    .filter(|own| own.1 <= THRESHOLD);
                let nearest = members
                    .values()
                    .map(|&(species, _)| distance(species))
                    .min_by(|a, b| a.1.total_cmp(&b.1));
                let (species, distance) =
                    own.or(nearest.filter(|nearest| nearest.1 <= THRESHOLD)).unwrap_or((types.len(), 0.0));
                types.extend((species == types.len()).then_some(genome));
                members.insert(child, (species, distance * distance));
            }
            members.retain(|&agent, _| sim.world.get_entity(agent).is_ok());
            assert!(
                members.iter().all(|(&agent, own)| sim.world.get(agent) == Some(&Species(own.0 as u32))),
                "{backend} at {tick}"
            );
            sizes(&mut sim, network);
            births = turn_over(&mut sim, 10, Noise::new(1).fork(tick), 0.07);
        }
        assert!(types.len() > 5, "{}", types.len());
    }
}

#[test]
fn an_automatic_threshold_keeps_several_species_whose_ids_last() {
    let mut sim = Simulation::new();
    let network = sim.network(small(), Backend::Cpu);
    (0..200).for_each(|key| _ = sim.agent(Brain::random(network, key)));
    sim.tick();
    // It takes in those who lived before it.
    sim.world.entity_mut(network).insert(Speciation::about(6));
    let (mut counts, mut labels, mut extinct, mut last) =
        (Vec::new(), BTreeMap::new(), BTreeSet::new(), BTreeMap::new());
    for tick in 0..600 {
        sim.tick();
        let now = sizes(&mut sim, network);
        assert!(now.values().sum::<usize>() == 200 && now.keys().all(|species| !extinct.contains(species)));
        extinct.extend(
            std::mem::replace(&mut last, now.clone())
                .into_keys()
                .filter(|species| !now.contains_key(species)),
        );
        assert!(
            sim.world
                .query::<(Entity, &Species)>()
                .iter(&sim.world)
                .all(|(agent, &own)| *labels.entry(agent).or_insert(own) == own)
        );
        counts.push(now.len());
        turn_over(&mut sim, 20, Noise::new(2).fork(tick), 0.05);
    }
    counts.sort_unstable();
    assert!((4..=7).contains(&counts[300]) && counts[599] <= 12 && !extinct.is_empty(), "{counts:?}");

    sim.world.entity_mut(network).insert(Speciation::about(0));
    assert_mentions(&sim.try_tick()[0].1, &["`Speciation`", "not 0"]);
    sim.world.entity_mut(network).remove::<Speciation>();
    sim.tick();
    assert_eq!(sim.world.query::<&Species>().iter(&sim.world).count(), 0);
}

#[test]
fn no_species_comes_of_nan_and_no_id_comes_twice() {
    let mut sim = Simulation::new();
    let network = sim.network(small(), Backend::Cpu);
    let mut genome = dna::flatten(&mut sim.world, network).unwrap();
    genome.values_mut()[0] = f32::NAN;
    sim.world.spawn(Brain::from_genome(network, genome).key(0));
    (1..4).for_each(|key| _ = sim.agent(Brain::random(network, key)));
    for first in [0, 3] {
        sim.world.entity_mut(network).insert(Speciation::fixed(0.1));
        sim.tick();
        assert!(sizes(&mut sim, network).into_iter().eq((first..first + 3).map(|id| (Species(id), 1))));
    }
}

#[test]
fn a_family_tree_has_just_the_living_and_their_mothers() {
    for backend in backends() {
        let mut sim = Simulation::new();
        let network = sim.network(small(), backend);
        sim.world.entity_mut(network).insert(FamilyTree::default());
        (0..30).for_each(|key| _ = sim.agent(Brain::random(network, key)));
        // By id: the lineage, and the last tick in which it was seen.
        let mut everyone = BTreeMap::new();
        for tick in 0..100 {
            if tick > 0 {
                turn_over(&mut sim, 6, Noise::new(3).fork(tick), 0.0);
            }
            sim.tick();
            everyone.extend(
                living(&mut sim.world)
                    .into_iter()
                    .map(|agent| (sim.lineage(agent).id(), (sim.lineage(agent), tick))),
            );
        }
        let mut expected = BTreeSet::new();
        for agent in living(&mut sim.world) {
            for id in std::iter::successors(Some(sim.lineage(agent).id()), |id| {
                everyone[id].0.parents().first().copied()
            }) {
                let (own, seen) = everyone[&id];
                expected.insert((
                    id,
                    own.parents().first().copied(),
                    own.birth_tick(),
                    (seen < 99).then_some(seen + 1),
                ));
            }
        }
        let tree = sim.world.get::<FamilyTree>(network).unwrap();
        let csv = tree.to_csv();
        let numbers = |line: &str| {
            Vec::from_iter(line.split(',').map(|cell| cell.trim_matches(['[', ']']).parse::<u64>().ok()))
        };
        let rows = BTreeMap::from_iter(csv.lines().skip(1).map(numbers).map(|row| (row[0], row)));
        let found = rows
            .values()
            .map(|row| (row[4].unwrap(), row[1].and_then(|_| rows[&row[1]][4]), row[2].unwrap(), row[3]));
        assert_eq!(BTreeSet::from_iter(found), expected);
        assert!(tree.len() == expected.len() && tree.len() < everyone.len() / 2);
    }
}

#[test]
fn newick_nests_children_in_their_mothers_however_deep() {
    let mut sim = Simulation::new();
    let network = sim.network(Network::builder(1).layer(Linear::new(1)), Backend::Cpu);
    sim.world.entity_mut(network).insert(FamilyTree::default());
    let [eve, _] = [7, 8].map(|key| sim.agent(Brain::random(network, key)));
    (0..2).for_each(|_| sim.tick());
    let first = sim.agent(Brain::child_of(eve));
    sim.tick();
    let [second, grandchild] = [eve, first].map(|mother| sim.agent(Brain::child_of(mother)));
    sim.tick();
    let [a, b, c] = [first, second, grandchild].map(|agent| sim.lineage(agent).id());
    let newick = |sim: &Simulation| sim.world.get::<FamilyTree>(network).unwrap().to_newick();
    assert_eq!(newick(&sim), format!("((({c}:1){a}:2,{b}:3)7:0,8:0);\n"));
    (0..30_000).fold(second, |mother, _| sim.world.spawn(Brain::child_of(mother)).id());
    sim.tick();
    assert_eq!(newick(&sim).matches('(').count(), 30_003);
}
