//! Distances, species and diversity.

use neurula::{dna::Population, prelude::*};

use crate::support::*;

/// Genomes of `width + 1` numbers around 100, plus noise of each spread, which `members / share` others have too.
fn genomes(members: u64, width: usize, levels: &[(u64, f32)]) -> Vec<Genome> {
    let layout = Network::builder(width).layer(Linear::new(1)).build().unwrap().layout();
    let genome = |member: u64| {
        let mut values = vec![100.0; width + 1];
        for (level, &(groups, spread)) in (1..).zip(levels) {
            let noise = random(1000 * level + member % groups, width + 1);
            values.iter_mut().zip(noise).for_each(|(value, noise)| *value += spread * noise);
        }
        Genome::new(layout.clone(), values).unwrap()
    };
    (0..members).map(genome).collect()
}

#[test]
fn distances_are_right_for_strangers_kin_near_clones_and_clones() {
    for (members, width) in [(1, 3), (5, 7), (301, 40), (60, 4200)] {
        let genomes = genomes(members, width, &[(2, 50.0), (6, 0.5), (270, 1e-4)]);
        let distances = Population::new(&genomes).unwrap().distances().unwrap();
        for ((a, b), &found) in distances.matrix().indexed_iter() {
            let pairs = genomes[a].values().iter().zip(genomes[b].values());
            let exact = pairs.map(|(&a, &b)| (f64::from(a) - f64::from(b)).powi(2)).sum::<f64>().sqrt();
            assert!(
                (f64::from(found) - exact).abs() <= 1e-3 * exact,
                "{a} and {b} of {members}: {found}, not {exact}"
            );
        }
    }
}

#[test]
fn species_are_found_without_a_threshold_and_numbered_by_size() {
    let distances = |levels| Population::new(&genomes(32, 50, levels)).unwrap().distances().unwrap();
    let three = distances(&[(3, 1.0), (32, 0.1)]);
    assert_eq!(three.species(three.threshold()), Vec::from_iter((0..32).map(|member| member % 3)));
    assert_eq!(three.species(0.0), Vec::from_iter(0..32));
    let many = distances(&[(14, 1.0), (32, 0.1)]);
    assert_eq!(many.species(many.threshold()), Vec::from_iter((0..32).map(|member| member % 14)));
    let cloned = distances(&[(2, 1.0), (8, 0.1)]);
    assert_eq!(cloned.species(cloned.threshold()), Vec::from_iter((0..32).map(|member| member % 2)));
    let cloud = distances(&[(32, 1.0)]);
    assert_eq!(cloud.species(cloud.threshold()), [0; 32]);
}

#[test]
fn a_worlds_population_is_its_living_agents_with_genomes_of_their_own() {
    for backend in backends() {
        let mut simulation = Simulation::new();
        let network = simulation
            .network(Network::builder(1).layer(Linear::new(1)).layer(Linear::new(1).bias(false)), backend);
        assert_eq!(Population::of(&mut simulation.world, network).unwrap().agents(), []);
        let layout = dna::layout(&simulation.world, network).unwrap();
        let values = [[1.0, 2.0, 5.0], [7.0, 7.0, 7.0], [4.0, 6.0, 5.0]];
        let [a, dead, b] = values.map(|values| {
            simulation.agent(Brain::from_genome(network, Genome::new(layout.clone(), values.into()).unwrap()))
        });
        simulation.agent(Brain::shared(network));
        simulation.tick();
        simulation.world.despawn(dead);

        let population = Population::of(&mut simulation.world, network).unwrap();
        assert!([[a, b], [b, a]].iter().any(|both| population.agents() == both));
        assert_eq!(population.distances().unwrap().matrix()[[1, 0]], 5.0);
        let diversity = Vec::from_iter(
            population.diversity().into_iter().map(|layer| (layer.layer, layer.deviation, layer.relative)),
        );
        assert_eq!(
            diversity,
            [("0".into(), (12.5f64 / 4.0).sqrt(), (12.5f64 / 57.0).sqrt()), ("1".into(), 0.0, 0.0)]
        );
    }
}

#[test]
fn a_member_that_does_not_belong_is_named() {
    let mut members = genomes(3, 4, &[]);
    members[2].values_mut()[4] = f32::NAN;
    assert_mentions(Population::new(&members).err().unwrap(), &["member 2", "NaN", "`0.bias`"]);
    members[1] = genomes(1, 5, &[]).remove(0);
    assert_mentions(Population::new(&members).err().unwrap(), &["member 1", "[1, 5], not [1, 4]"]);
}
