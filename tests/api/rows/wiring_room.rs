//! Wirings that outgrow the room which a GPU has given them.

use neurula::{
    ndarray::Array2,
    prelude::*,
    wiring::{NodeActivation, Rewiring},
};

use super::shaders;
use crate::support::*;

const ROWS: usize = 7;

/// Every child has all the nodes and links that a mutation can add, if it `grows`. Otherwise it swaps a link.
fn graph(outputs: usize, grows: bool) -> Topology {
    let add = f32::from(grows);
    let rewiring = Rewiring {
        add_node: add,
        add_link: 1.0,
        remove_node: 0.0,
        remove_link: 1.0 - add,
        ..Rewiring::default()
    };
    Topology::new(outputs).rewiring(rewiring).activations([NodeActivation::Clamped])
}

fn successions(rows: usize) -> Vec<Fate> {
    vec![Fate { dies: true, children: 1, ..Fate::default() }; rows]
}

fn assert_alike(expected: &Array2<f32>, actual: &Array2<f32>, what: &str) {
    let largest = (expected - actual).fold(0.0f32, |largest, gap| largest.max(gap.abs()));
    assert!(largest < 1e-4 && !actual.iter().any(|value| value.is_nan()), "{what} differ by {largest}");
}

#[test]
fn they_stay_those_of_the_cpu_in_several_pages_and_beside_other_layers() {
    let Some((_, hardware)) = borrowed(1 << 17) else { return };
    let network = Network::builder(3)
        .layer(graph(4, true).max_nodes(150).max_links(901))
        .layer(Linear::new(5))
        .layer(graph(2, true).recurrent(true).max_nodes(201).max_links(1100))
        .layer(Linear::new(2));
    let on = |backend| {
        let network = network.clone().config(ExecConfig::pinned(backend)).build().unwrap();
        Agents::with_hardware(network, ROWS, hardware.clone()).unwrap()
    };
    let (rows, fates, mutation) = (Vec::from_iter(0..ROWS), successions(ROWS), Mutation::new(0.01));
    let input = Array2::from_shape_vec((ROWS, 3), random(1, 3 * ROWS)).unwrap();
    let [mut cpu, mut hosted, mut resident, mut given] =
        [Backend::Cpu, Backend::Gpu, Backend::Gpu, Backend::Gpu].map(on);
    let founders = given.genomes(&rows).unwrap();
    for tick in 1..=50 {
        cpu.breed(&fates, mutation.clone(), Crossover::Uniform).unwrap();
        hosted.breed(&fates, mutation.clone(), Crossover::Uniform).unwrap();
        shaders::write(&mut resident, &hardware, Some(&fates), Some(&input.iter().copied().collect()));
        shaders::breed(&mut resident, mutation.clone(), Crossover::Uniform);
        if tick % 25 == 0 {
            let outputs = cpu.step(input.view()).unwrap();
            assert_alike(&outputs, &hosted.step(input.view()).unwrap(), "hosted outputs");
            let queued = Array2::from_shape_vec((ROWS, 2), shaders::step(&mut resident)[..2 * ROWS].to_vec());
            assert_alike(&outputs, &queued.unwrap(), "resident outputs");
        }
    }
    let grown = cpu.genomes(&rows).unwrap();
    let first = Genome::new(cpu.blueprint().layout(), grown.row(0).to_vec()).unwrap();
    assert_eq!(first.wiring("2").unwrap().nodes().len(), 52);
    assert_alike(&grown, &hosted.genomes(&rows).unwrap(), "hosted genomes");
    assert_alike(&grown, &resident.genomes(&rows).unwrap(), "resident genomes");

    given.set_genomes(&[6], cpu.genomes(&[6]).unwrap().view()).unwrap();
    let mut expected = founders;
    expected.row_mut(6).assign(&grown.row(6));
    assert_eq!(given.genomes(&rows).unwrap(), expected);
}

/// The host's bound on their links passes the room several times, but they keep their number.
#[test]
fn small_ones_in_a_roomy_layer_take_little_memory_however_often_they_breed() {
    const MANY: usize = 40;

    let Some((device, hardware)) = borrowed(1 << 27) else { return };
    let network = Network::builder(2).layer(graph(1, false).max_nodes(1000).max_links(2000));
    let network = network.config(ExecConfig::pinned(Backend::Gpu)).build().unwrap();
    let mut agents = Agents::with_hardware(network, MANY, hardware).unwrap();
    let mut allocated_after = |ticks| {
        (0..ticks).for_each(|_| drop(agents.breed(&successions(MANY), 0.1, Crossover::Uniform).unwrap()));
        agents.genomes(&[0]).unwrap();
        let all = device.generate_allocator_report()?.allocations;
        Some(
            all.iter()
                .filter(|own| own.name.contains("weights") || own.name.contains("wiring`"))
                .map(|own| own.size)
                .sum::<u64>(),
        )
    };
    // Metal has no such report.
    let Some(first) = allocated_after(1) else { return };
    assert!((1..=600 * MANY as u64).contains(&first), "{first} bytes");
    assert_eq!(allocated_after(100), Some(first));
}
