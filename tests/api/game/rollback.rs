use std::collections::BTreeMap;

use neurula::{
    BodyGenes, Egg, FamilyTree, Frame, Gene, Noise, Perturbation, Seat, Snapshot, Speciation, Species,
    Traits,
    bevy_ecs::{entity_disabling::Disabled, prelude::*, query::Allow},
    dna::{Creature, Migration},
    prelude::*,
};

use super::{living, remembering};
use crate::support::*;

#[derive(Component, Clone, Debug, PartialEq)]
struct Friend(#[entities] Entity);

fn ports() -> impl Bundle {
    (Input([0.0; 3]), Output([0.0; 2]))
}

fn populated(backend: Backend, is_late: bool) -> (Simulation, Entity) {
    let mut sim = Simulation::new();
    let network = sim.network(remembering(), backend);
    let genes = BodyGenes::new([Gene::new("size", 1.0, 0.0..=2.0)]).unwrap();
    sim.world.entity_mut(network).insert((genes, Speciation::about(4), FamilyTree::default()));
    if is_late {
        sim.world.entity_mut(network).insert(OneTickLate::default());
    }
    (0..24).for_each(|key| _ = sim.world.spawn((Brain::random(network, key), ports())));
    sim.world.spawn((Brain::shared(network).key(100), ports()));
    sim.world.spawn((
        Brain::perturbed(network, Perturbation::new(neurula::Noise::new(1), 0.1)).key(101),
        ports(),
        ThinkEvery(2),
    ));
    (sim, network)
}

/// A tick, after which agents feed on their outputs, and some are laid, hatched, born anew or killed.
fn live(sim: &mut Simulation, tick: u64) {
    sim.tick();
    let agents = living(&mut sim.world);
    let mothers = Vec::from_iter(
        agents.iter().copied().filter(|&agent| !(100..102).contains(&sim.lineage(agent).id())),
    );
    for &agent in &agents {
        let (id, Output([a, b])) = (sim.lineage(agent).id(), *sim.world.get::<Output<2>>(agent).unwrap());
        let noise = Noise::new(id).fork(tick);
        sim.world.entity_mut(agent).insert(Input([a, b, noise.uniform(0)]));
        let mate = mothers[noise.bits(1) as usize % mothers.len()];
        match (noise.bits(2) % 20, mothers.contains(&agent)) {
            (0 | 1, true) => {
                _ = sim.world.spawn((
                    Brain::crossed(agent, mate, Crossover::Uniform).mutated(0.1).key(id),
                    ports(),
                    Egg,
                ))
            }
            (2, true) => _ = sim.world.entity_mut(agent).insert(Brain::child_of(agent).mutated(0.1)),
            (3, _) => sim.world.entity_mut(agent).reborrow_scope(reset_state),
            (4 | 5, _) => Traits::set([("size", noise.uniform(3))])(sim.world.entity_mut(agent)),
            (6 | 7, _) => _ = sim.world.despawn(agent),
            _ => _ = sim.world.entity_mut(agent).remove::<Egg>(),
        }
    }
}

/// Every bit that can be seen of the world, after a tick.
fn everything(sim: &mut Simulation, network: Entity) -> String {
    sim.tick();
    let agents = living(&mut sim.world);
    let describe = |agent| {
        let (creature, own) = (Creature::of(&mut sim.world, agent).unwrap(), sim.world.entity(agent));
        let (row, traits) =
            (own.get::<Seat>().unwrap().row(), Vec::from_iter(own.get::<Traits>().unwrap().iter()));
        format!(
            "{creature:?} {row:?} {traits:?} {:?}\n",
            (own.get::<Output<2>>(), own.get::<Species>(), own.get::<Egg>(), own.get::<Lineage>())
        )
    };
    let agents = String::from_iter(agents.into_iter().map(describe));
    let (speciation, tree) = sim.world.entity(network).components::<(&Speciation, &FamilyTree)>();
    format!("{agents}{speciation:?}{}", tree.to_csv())
}

#[test]
fn a_world_that_is_rolled_back_and_replayed_ends_with_the_same_bits() {
    for (backend, is_late) in backends().into_iter().flat_map(|backend| [(backend, false), (backend, true)]) {
        let ((mut plain, other), (mut sim, network)) =
            (populated(backend, is_late), populated(backend, is_late));
        (0..25).for_each(|tick| live(&mut plain, tick));
        let expected = everything(&mut plain, other);

        let mut frames = BTreeMap::new();
        for tick in 0..25 {
            frames.insert(tick, Frame::take(&mut sim.world).unwrap());
            live(&mut sim, tick);
        }
        assert!(everything(&mut sim, network) == expected, "taking frames has changed the world");
        // Back ten ticks, to the same frame again, on to one of a future that was left, and back to before anyone was born.
        for start in [15, 15, 20, 0, 24] {
            frames[&start].restore(&mut sim.world).unwrap();
            (start..25).for_each(|tick| live(&mut sim, tick));
            assert!(everything(&mut sim, network) == expected, "{backend}, late {is_late}, from {start}");
        }

        frames[&15].restore(&mut sim.world).unwrap();
        let (mut bytes, mut copy) = (Vec::new(), Simulation::new());
        Snapshot::write(&mut sim.world, &mut bytes, &()).unwrap();
        let entities = Snapshot::from_bytes(bytes).unwrap().restore::<()>(&mut copy.world).unwrap().entities;
        (15..25).for_each(|tick| live(&mut copy, tick));
        assert!(
            everything(&mut copy, entities[&network]) == expected,
            "{backend}, late {is_late}, through a snapshot"
        );
    }
}

#[test]
fn survivors_keep_their_entities_and_the_rest_is_as_it_was() {
    for backend in backends() {
        let mut sim = Simulation::new();
        let network = sim.network(remembering(), backend);
        let [survivor, victim, sleeper] = [1, 2, 3].map(|key| sim.agent(Brain::random(network, key)));
        let rock = sim.world.spawn(Name::new("rock")).id();
        sim.world.entity_mut(survivor).insert((Friend(victim), Name::new("Ada")));
        sim.world.entity_mut(sleeper).insert(Disabled);
        sim.feed(&[survivor, victim], &random(1, 6), &mut []);
        let (genomes, frame) = (
            [survivor, victim, network].map(|own| sim.genome(own)),
            Frame::take(&mut sim.world).unwrap().keep::<Friend>(&sim.world),
        );

        let (newcomer, edited) =
            (sim.agent(Brain::child_of(victim)), dna::flatten(&mut sim.world, sleeper).unwrap());
        [survivor, network].into_iter().for_each(|own| dna::restore(&mut sim.world, own, &edited).unwrap());
        sim.world.entity_mut(survivor).insert(ChildOf(newcomer));
        sim.world.despawn(victim);
        sim.world.entity_mut(rock).insert(Brain::random(network, 4));
        sim.world.entity_mut(sleeper).remove::<Disabled>().insert(Friend(rock));
        sim.feed(&[survivor], &random(2, 3), &mut []);

        let successors = frame.restore(&mut sim.world).unwrap();
        let revived = successors[&victim];
        assert!(
            successors[&survivor] == survivor && revived != victim && sim.world.get_entity(newcomer).is_err()
        );
        assert!(
            sim.world.get::<Name>(survivor).is_some() && sim.world.get(survivor) == Some(&Friend(revived))
        );
        assert!(
            sim.world.entity(sleeper).contains::<Disabled>()
                && !sim.world.entity(sleeper).contains::<Friend>()
        );
        assert!(sim.world.get::<Name>(rock).is_some() && sim.world.get::<Brain>(rock).is_none());
        assert_eq!([survivor, revived, network].map(|own| sim.genome(own)), genomes);
        let mut outputs = [survivor, revived].map(|agent| sim.output(agent));
        sim.feed(&[survivor, revived], &random(3, 3), &mut outputs);
        sim.assert_matches(revived, &[random(1, 6), random(3, 3)].concat(), &outputs[1]);
        sim.assert_matches(survivor, &[random(1, 6), random(3, 3)].concat(), &outputs[0]);
        assert_eq!(frame.restore(&mut sim.world).unwrap()[&victim], revived);
        assert_eq!(sim.world.query_filtered::<&Brain, Allow<Disabled>>().iter(&sim.world).count(), 3);

        assert_mentions(frame.restore(&mut Simulation::new().world).unwrap_err(), &["another world"]);
        Migration::to(remembering().build().unwrap()).apply(&mut sim.world, network).unwrap();
        assert_mentions(frame.restore(&mut sim.world).unwrap_err(), &["other layers"]);
        sim.tick();
        sim.world.despawn(network);
        assert_mentions(frame.restore(&mut sim.world).unwrap_err(), &["despawned"]);
    }
}

#[cfg(feature = "gpu")]
#[test]
fn a_resident_network_rolls_back_and_migrates_with_its_buffers() {
    use neurula::Resident;
    if !has_gpu() {
        return;
    }
    let mut sim = Simulation::new();
    let layers = |inputs, outputs| Network::builder(inputs).layer(Gru::new(outputs));
    let network = sim.network(layers(3, 2), Backend::Gpu);
    sim.world.entity_mut(network).insert(Resident::default().ticks_per_submission(4));
    let agents = [1, 2].map(|key| sim.world.spawn(Brain::random(network, key)).id());
    sim.tick();
    let (input, buffer) = (random(1, 6), sim.world.get::<Resident>(network).unwrap().input().unwrap());
    Hardware::default().wgpu().unwrap().1.write_buffer(buffer, 0, bytemuck::cast_slice(&input));
    sim.tick();
    let frame = Frame::take(&mut sim.world).unwrap();
    sim.world.spawn_batch([Brain::child_of(agents[0]), Brain::child_of(agents[0])]);
    sim.world.despawn(agents[1]);
    (0..3).for_each(|_| sim.tick());
    let revived = frame.restore(&mut sim.world).unwrap()[&agents[1]];
    sim.tick();
    let old = Blueprint::of(&mut sim.world, revived).unwrap();
    Migration::to(layers(4, 3).build().unwrap()).apply(&mut sim.world, network).unwrap();
    sim.tick();
    let expected = neurula_systems::BlueprintInternals::reference(
        &old,
        &[&[0.0; 3], &input[3..], &input[3..], &input[3..]].concat(),
    );
    assert_close(
        &expected[6..],
        &sim.world.get::<Resident>(network).unwrap().read_output().unwrap()[3..5],
        "the revived",
    );
}
