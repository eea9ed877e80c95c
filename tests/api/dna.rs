//! The genome: its layout, flattening, restoring and comparing.

use neurula::{Tensor, dna::Parameters, prelude::*};

use crate::support::*;

#[test]
fn the_layout_is_the_documented_one() {
    let network = Network::token_builder()
        .layer(Embedding::new(5, 4))
        .layer(Residual::new().layer(Mamba::new().state(3)))
        .layer(Linear::new(5).tied_to("0.weight"));
    let layout = network.build().unwrap().layout();
    let entries: Vec<_> = layout
        .entries()
        .iter()
        .map(|entry| format!("{} {:?} {}", entry.name, entry.shape, entry.range.start))
        .collect();
    let expected = [
        "0.weight [5, 4] 0",
        "1.0.in_proj.weight [16, 4] 20",
        "1.0.conv1d.weight [8, 1, 4] 84",
        "1.0.conv1d.bias [8] 116",
        "1.0.x_proj.weight [7, 8] 124",
        "1.0.dt_proj.weight [8, 1] 180",
        "1.0.dt_proj.bias [8] 188",
        "1.0.A_log [8, 3] 196",
        "1.0.D [8] 220",
        "1.0.out_proj.weight [4, 8] 228",
        "2.bias [5] 260",
    ];
    assert_eq!((entries, layout.len()), (expected.map(String::from).to_vec(), 265));
}

#[test]
fn the_layouts_hash_is_fnv_1a_of_its_lines() {
    // Computed in Python over "0.weight:32,16\n0.bias:32\n".
    assert_eq!(
        Network::builder(16).layer(Linear::new(32)).build().unwrap().layout().hash(),
        0x4256_6bdd_2565_7249
    );
}

#[test]
fn flatten_then_restore_is_exact_on_every_backend_and_dtype() {
    let bits = |genome: &Genome| genome.values().iter().map(|value| value.to_bits()).collect::<Vec<_>>();
    for &dtype in DType::WEIGHTS {
        let mut genomes = Vec::new();
        for backend in backends() {
            let mut simulation = Simulation::new();
            let network =
                stateful().config(ExecConfig::pinned(backend)).build().unwrap().convert(dtype).unwrap();
            let network = network.spawn_in(&mut simulation.world);
            let agents = [Brain::random(network, 1), Brain::random(network, 2), Brain::shared(network)];
            let agents @ [source, target, shared] = agents.map(|brain| simulation.agent(brain));
            let genome = dna::flatten(&mut simulation.world, source).unwrap();
            assert_ne!(dna::flatten(&mut simulation.world, target).unwrap(), genome);

            dna::restore(&mut simulation.world, target, &genome).unwrap();
            dna::restore(&mut simulation.world, network, &genome).unwrap();
            simulation.feed(&agents, &random(1, 18), &mut []);
            for entity in [target, shared, network] {
                assert_eq!(bits(&dna::flatten(&mut simulation.world, entity).unwrap()), bits(&genome));
            }
            assert_eq!(simulation.output(target), simulation.output(source));
            simulation.assert_matches(source, &random(1, 18), &simulation.output(shared));

            let mut odd = genome.clone();
            odd.values_mut()[..4].copy_from_slice(&[-0.0, f32::INFINITY, f32::NAN, 2f32.powi(-24)]);
            dna::restore(&mut simulation.world, target, &odd).unwrap();
            assert_eq!(bits(&dna::flatten(&mut simulation.world, target).unwrap()), bits(&odd));
            genomes.push(genome);
        }
        assert!(genomes.iter().all(|genome| *genome == genomes[0]));
    }
}

#[test]
fn restore_refuses_what_it_cannot_do_and_changes_nothing() {
    let mut simulation = Simulation::new();
    let network = simulation.network(Network::builder(2).layer(Linear::new(3).bias(false)), Backend::Cpu);
    let [own, shared] =
        [Brain::random(network, 1), Brain::shared(network)].map(|brain| simulation.agent(brain));
    let (world, transposed) = (&mut simulation.world, Network::builder(3).layer(Linear::new(2).bias(false)));
    let (before, transposed) = (dna::flatten(world, own).unwrap(), transposed.build().unwrap().genome());
    assert_mentions(
        dna::restore(world, own, &transposed).unwrap_err(),
        &["agent", "[2, 3] where this one has", "[3, 2]"],
    );
    assert_mentions(dna::restore(world, network, &transposed).unwrap_err(), &["network", "[2, 3]"]);
    assert_mentions(dna::restore(world, shared, &before).unwrap_err(), &["shares its weights"]);
    assert_eq!(dna::flatten(world, own).unwrap(), before);
    world.despawn(own);
    assert_mentions(dna::flatten(world, own).unwrap_err(), &["despawned"]);
}

#[test]
fn a_genome_survives_serde_and_a_damaged_one_is_refused() {
    let genome = stateful().build().unwrap().genome();
    let mut stored = serde_json::to_value(&genome).unwrap();
    assert_eq!(serde_json::from_value::<Genome>(stored.clone()).unwrap(), genome);
    stored["values"].as_array_mut().unwrap().pop();
    assert_mentions(serde_json::from_value::<Genome>(stored.clone()).unwrap_err(), &["shape"]);
    stored["version"] = 2.into();
    assert_mentions(serde_json::from_value::<Genome>(stored).unwrap_err(), &["version 2"]);
}

#[test]
fn agents_and_networks_are_compared_per_tensor_and_in_total() {
    let mut simulation = Simulation::new();
    let network = simulation.network(Network::builder(2).layer(Linear::new(1)), Backend::Cpu);
    let layout = dna::layout(&simulation.world, network).unwrap();
    let [a, b] = [[3.0, 4.0, 12.0], [4.0, 3.0, 12.0]]
        .map(|values| Genome::new(layout.clone(), values.into()).unwrap());
    dna::restore(&mut simulation.world, network, &a).unwrap();
    let agent = simulation.agent(Brain::from_genome(network, b));

    let report = dna::compare(&mut simulation.world, network, agent).unwrap();
    let expected = [
        (24.0 / 25.0, 2f64.sqrt() / 5.0, 1.0, 2),
        (1.0, 0.0, 0.0, 0),
        (168.0 / 169.0, 2f64.sqrt() / 13.0, 1.0, 2),
    ];
    for (found, (cosine, relative, largest, changed)) in
        [report.tensors[0].distance, report.tensors[1].distance, report.total].iter().zip(expected)
    {
        assert!(
            (found.cosine - cosine).abs() < 1e-12 && (found.relative_l2.unwrap() - relative).abs() < 1e-12,
            "{found:?}"
        );
        assert_eq!((found.max_abs, found.changed), (largest, changed));
    }
    assert!(
        !report.is_identical() && dna::compare(&mut simulation.world, agent, agent).unwrap().is_identical()
    );
}

#[test]
fn a_diff_lists_what_is_unmatched_and_skips_what_is_not_finite() {
    struct Plain(Vec<(&'static str, Vec<f32>)>);
    impl Parameters for Plain {
        fn tensors(&self) -> Vec<(String, Tensor)> {
            self.0
                .iter()
                .map(|(name, values)| (name.to_string(), Tensor::new(&[values.len()], values).unwrap()))
                .collect()
        }
    }
    let a = Plain(vec![
        ("odd", vec![f32::NAN, f32::NAN, -0.0, 2.0]),
        ("zero", vec![0.0]),
        ("a", vec![]),
        ("size", vec![1.0]),
    ]);
    let b = Plain(vec![
        ("odd", vec![f32::NAN, 1.0, 0.0, 2.0]),
        ("zero", vec![1.0]),
        ("b", vec![]),
        ("size", vec![]),
    ]);
    let report = dna::diff(&a, &b);
    assert_eq!([report.only_in_a, report.only_in_b, report.shape_mismatch], [["a"], ["b"], ["size"]]);
    let [odd, zero] = [0, 1].map(|index| report.tensors[index].distance);
    assert_eq!((odd.changed, odd.non_finite, odd.relative_l2, odd.cosine), (1, 2, Some(0.0), 1.0));
    assert_eq!((zero.relative_l2, zero.cosine), (None, 0.0));
}
