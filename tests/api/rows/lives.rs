//! Seeded random births and deaths, beside the plain model.

use neurula::{NetworkBuilder, Noise, Snapshot, bevy_ecs::prelude::*, ndarray::Array2, prelude::*};
use neurula_systems::BlueprintInternals;
use neurula_tensor::DTypeInternals;

use super::model::{Plain, RATE, Rows, SCALE};
use crate::support::*;

const CROSSOVERS: [Crossover; 4] =
    [Crossover::Uniform, Crossover::Point, Crossover::PerLayer, Crossover::Blend];

/// The calls that a tick is made of.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    Slices(Backend),
    Resident,
    /// Each of the two on the GPU, at random.
    Mixed,
}

fn ways() -> Vec<Way> {
    let slices = backends().into_iter().map(Way::Slices);
    slices.chain([Way::Resident, Way::Mixed].into_iter().filter(|_| has_gpu())).collect()
}

#[derive(Clone)]
struct Story {
    network: NetworkBuilder,
    dtype: DType,
    hardware: Hardware,
    /// At the start, and from a third of the ticks on.
    rows: [usize; 2],
    ticks: u64,
    /// The ticks between two comparisons of all the genomes, after which the model takes the population's.
    interval: u64,
    snapshot_at: Option<u64>,
}

impl Story {
    fn new(network: NetworkBuilder, rows: [usize; 2], ticks: u64, interval: u64) -> Self {
        Self {
            network,
            dtype: DType::F32,
            hardware: Hardware::default(),
            rows,
            ticks,
            interval,
            snapshot_at: None,
        }
    }

    /// Returns the bits of the last outputs and of the genomes, and the model's totals.
    fn play(&self, way: Way) -> (Vec<u32>, [u64; 4]) {
        let backend = if let Way::Slices(backend) = way { backend } else { Backend::Gpu };
        let network = self.network.clone().config(ExecConfig::pinned(backend)).build().unwrap();
        let network = network.convert(self.dtype).unwrap().freeze(&["frozen"]).unwrap();
        let width = network.input().width();
        let mut agents = Agents::with_hardware(network, self.rows[0], self.hardware.clone()).unwrap();
        let (mut plain, mut output) = (Plain::of(&mut agents), Vec::new());
        for tick in 0..self.ticks {
            if tick == self.ticks / 3 {
                agents.grow(self.rows[1]).unwrap();
                plain.rows.resize(self.rows[1], None);
            }
            let is_resident =
                |call| way == Way::Resident || (way == Way::Mixed && Noise::new(tick).bits(call) & 1 == 0);
            let (fates, crossover) = (fates(&plain), CROSSOVERS[tick as usize % 4]);
            let (expected, mutation) = (plain.breed(&fates, crossover), Mutation::new(SCALE).rate(RATE));
            let input = random(tick, plain.rows.len() * width);
            #[cfg(feature = "gpu")]
            super::shaders::write(
                &mut agents,
                &self.hardware,
                is_resident(0).then_some(&fates),
                is_resident(1).then_some(&input),
            );
            if self.snapshot_at == Some(tick) {
                agents = self.through_a_snapshot(agents);
            }
            let children: Vec<Rows> = match is_resident(0) {
                #[cfg(feature = "gpu")]
                true => super::shaders::breed(&mut agents, mutation, crossover),
                _ => agents
                    .breed(&fates, mutation, crossover)
                    .unwrap()
                    .iter()
                    .map(|own| (own.row, own.mother, own.father))
                    .collect(),
            };
            assert_eq!(children, expected, "{way:?} at tick {tick}");
            output = match is_resident(1) {
                #[cfg(feature = "gpu")]
                true => super::shaders::step(&mut agents),
                _ => {
                    let input = Array2::from_shape_vec((plain.rows.len(), width), input.clone()).unwrap();
                    agents.step(input.view()).unwrap().into_iter().collect()
                }
            };
            let steps = plain.rows.iter_mut().zip(input.chunks(width));
            steps.for_each(|(creature, step)| creature.iter_mut().for_each(|own| own.history.extend(step)));
            if (tick + 1) % self.interval == 0 {
                self.compare(&mut agents, &mut plain, &output, (way, tick));
            }
        }
        let genomes = plain.rows.iter().flatten().flat_map(|creature| &creature.genome);
        (output.iter().chain(genomes).map(|value| value.to_bits()).collect(), plain.totals)
    }

    fn through_a_snapshot(&self, agents: Agents) -> Agents {
        let [mut before, mut after] = [(); 2].map(|()| Simulation::on(self.hardware.clone()).world);
        let (holder, mut bytes) = (before.spawn(agents).id(), Vec::new());
        Snapshot::write(&mut before, &mut bytes, &holder).unwrap();
        let restored = Snapshot::from_bytes(bytes).unwrap().restore::<Entity>(&mut after).unwrap();
        after.entity_mut(restored.entities[&restored.data]).take().unwrap()
    }

    fn compare(&self, agents: &mut Agents, plain: &mut Plain, output: &[f32], at: (Way, u64)) {
        let (counts, living) = (agents.counts().unwrap(), plain.rows.iter().flatten().count());
        assert_eq!(
            (counts.living, [counts.births, counts.deaths, counts.refused, counts.faults]),
            (living, plain.totals),
            "{at:?}"
        );
        let (width, step) = (plain.network.outputs(), self.dtype.steps()[0]);
        for (row, (lineage, creature)) in
            agents.lineages().unwrap().into_iter().zip(&mut plain.rows).enumerate()
        {
            let output = &output[row * width..][..width];
            assert_eq!(lineage.is_some(), creature.is_some(), "{at:?}: row {row}");
            let Some((lineage, own)) = lineage.zip(creature.as_mut()) else {
                assert!(output.iter().all(|&value| value == 0.0), "{at:?}: row {row} is empty");
                continue;
            };
            assert_eq!(
                (lineage.id(), lineage.parents(), lineage.generation(), lineage.birth_tick()),
                (own.id, &own.parents[..], own.generation, own.birth_tick)
            );
            let genome = agents.genomes(&[row]).unwrap().row(0).to_vec();
            for (actual, expected) in genome.iter().zip(&own.genome) {
                assert!(
                    (actual - expected).abs() <= 1e-5 + step * expected.abs(),
                    "{at:?}: {actual} for {expected} in row {row}"
                );
            }
            own.genome.clone_from(&genome);
            if row % 7 == 0 {
                let genome = Genome::new(plain.network.layout(), genome).unwrap();
                let expected = plain.network.clone().with_genome(&genome).unwrap().reference(&own.history);
                assert_close(&expected[expected.len() - width..], output, (at, row));
            }
        }
    }
}

/// Booms that fill every row take turns with busts. Empty rows get fates too, and mates may be anywhere.
fn fates(plain: &Plain) -> Vec<Fate> {
    let (rows, living) = (plain.rows.len(), plain.rows.iter().flatten().count());
    let is_boom = plain.tick % 16 < 10 || living < rows / 3 + 4;
    let fate = |row: usize| {
        let noise = Noise::new(plain.tick).fork(row as u64);
        let children = if noise.uniform(0) < if is_boom { 0.3 } else { 0.05 } {
            [1, 1, 1, 3][noise.bits(4) as usize % 4]
        } else {
            0
        };
        let mate =
            [None, Some(row), Some(noise.bits(5) as usize % (rows + 2)), Some(noise.bits(6) as usize % rows)];
        Fate {
            dies: noise.uniform(1) < 0.15,
            resets: noise.uniform(2) < 0.05,
            children,
            mate: mate[noise.bits(7) as usize % 4],
        }
    };
    (0..rows).map(fate).collect()
}

fn remembering(hidden: usize) -> NetworkBuilder {
    let hidden = Linear::new(hidden).activation(Tanh);
    Network::builder(3).layer(hidden).layer(Gru::new(3)).layer(Linear::new(5).named("frozen"))
}

#[test]
fn thousands_of_ticks_agree_with_a_plain_model() {
    let story = Story { snapshot_at: Some(1_033), ..Story::new(remembering(2), [16, 24], 2_000, 100) };
    for way in ways().into_iter().filter(|way| matches!(way, Way::Slices(Backend::Cpu) | Way::Resident)) {
        let (_, totals) = story.play(way);
        assert!(totals.iter().all(|&total| total > 200), "every case is common: {totals:?}");
    }
}

#[test]
fn a_run_repeats_bit_for_bit_with_or_without_a_snapshot() {
    let story = Story::new(remembering(2), [16, 24], 60, 60);
    for way in ways() {
        assert!(story.play(way) == Story { snapshot_at: Some(41), ..story.clone() }.play(way), "{way:?}");
    }
}

#[test]
fn genomes_in_16_bits_agree_with_it_to_one_step() {
    for (way, dtype) in ways().into_iter().flat_map(|way| [(way, DType::F16), (way, DType::BF16)]) {
        Story { dtype, snapshot_at: Some(5), ..Story::new(remembering(7), [9, 20], 12, 1) }.play(way);
    }
}

#[test]
fn attention_starts_clean_in_every_life() {
    let network = stateful().layer(Linear::new(4).named("frozen"));
    for way in ways() {
        Story { snapshot_at: Some(83), ..Story::new(network.clone(), [10, 15], 100, 25) }.play(way);
    }
}

/// With bindings of a megabyte, the first has three pages and three blocks of rows. The second has a bank for each tensor.
#[cfg(feature = "gpu")]
#[test]
fn parents_and_children_may_lie_in_any_page() {
    let Some((_, hardware)) = borrowed(1 << 20) else { return };
    let wide = Story::new(remembering(65), [300, 700], 12, 4);
    let attending = Story::new(stateful().layer(Linear::new(4).named("frozen")), [10, 19], 9, 3);
    for (story, way) in [(&wide, Way::Resident), (&wide, Way::Mixed), (&attending, Way::Resident)] {
        Story { hardware: hardware.clone(), ..story.clone() }.play(way);
    }
}
