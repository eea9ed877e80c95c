//! Crossover and mutation in the pool, against the same draws made one gene at a time.

use neurula_tensor::{Birth, DType, DTypeInternals, GraphInternals, Inheritance, Mix, Noise, Source};

use crate::case::*;

/// The move of a gene, before it is scaled.
pub fn normal(noise: Noise, counter: u64) -> f32 {
    if counter & 16 == 0 {
        return noise.normal(counter);
    }
    let bits = noise.bits(counter - 16);
    let [radius, angle] = [bits as u32, (bits >> 32) as u32].map(|word| f64::from(word >> 8) / 2f64.powi(24));
    ((-2.0 * (1.0 - radius).ln()).sqrt() * (std::f64::consts::TAU * angle).sin()) as f32
}

/// Breeds slot 0 from the first and the last agent, and checks each gene against scalar arithmetic.
pub fn check_breeding(backends: &[Backend], dtype: DType, mix: Mix, rate: f32, scale: f32) {
    let (case, noise) = (Case { agents: 9, ..linear(19, 7, dtype, true) }, Noise::new(5));
    let (mother, father, tensors) = (case.genome(0), case.genome(8), [Inheritance { mix, scale }; 2]);
    let mut expected = Vec::new();
    for (index, parameter) in (0u64..).zip(case.graph.parameters()) {
        let [rows, columns] = parameter.matrix();
        for (at, genome_index) in parameter.genes.clone().enumerate() {
            let counter = ((2 * index) << 32) + (at % columns * rows + at / columns) as u64;
            let (bits, m, f) = (noise.bits(counter + (1 << 32)), mother[genome_index], father[genome_index]);
            let inherited = match mix {
                Mix::Cut(cut) => [m, f][usize::from(at >= cut)],
                Mix::Uniform => [m, f][(bits >> 32) as usize & 1],
                Mix::Blend(share) => m + share * (f - m),
            };
            let mutates = f64::from(bits as u32 >> 8) / 2f64.powi(24) < f64::from(rate);
            expected.push(inherited + if mutates { scale * normal(noise, counter) } else { 0.0 });
        }
    }
    let is_copy = scale == 0.0 && !matches!(mix, Mix::Blend(_));
    for (name, device) in backends {
        let (mut stage, mut child) = (case.stage(&**device, Source::Own), vec![f32::NAN; expected.len()]);
        stage.breed(&[Birth { child: 0, parents: [17, 1], noise, rate, tensors: &tensors }], false).unwrap();
        stage.read_genomes(&[0], &mut child).unwrap().wait(&mut child).unwrap();
        for (actual, expected) in child.iter().zip(&expected) {
            let allowed = if is_copy { 0.0 } else { 1e-5 + dtype.steps()[0] * expected.abs() };
            assert!((actual - expected).abs() <= allowed, "{name} {dtype} {mix:?}: {actual} for {expected}");
        }
    }
}

#[test]
fn breeding_matches_gene_for_gene() {
    for &dtype in DType::WEIGHTS {
        for mix in [Mix::Cut(0), Mix::Cut(5), Mix::Cut(100), Mix::Cut(133), Mix::Uniform, Mix::Blend(0.3)] {
            for (rate, scale) in [(1.0, 0.0), (1.0, 0.5), (0.3, 0.5)] {
                check_breeding(&BACKENDS, dtype, mix, rate, scale);
            }
        }
    }
}

/// The CPU's pool has three pages here.
#[test]
fn children_reach_their_slots_in_any_page_and_order() {
    let case = Case { agents: 70, ..linear(100_000, 1, DType::F32, false) };
    let (noise, tensors) = (Noise::new(7), &[Inheritance { mix: Mix::Cut(0), scale: 0.0 }]);
    let pairs = [(130, 0), (2, 69), (64, 5), (0, 40), (128, 33), (62, 64), (138, 1)];
    let births =
        pairs.map(|(child, agent)| Birth { child, parents: [2 * agent + 1; 2], noise, rate: 1.0, tensors });
    for ((name, device), multi_core) in BACKENDS.iter().zip([true, false].into_iter().cycle()) {
        let (mut stage, mut genome) = (case.stage(&**device, Source::Own), vec![f32::NAN; 100_000]);
        stage.breed(&births, multi_core).unwrap();
        for (child, agent) in pairs {
            stage.read_genomes(&[child], &mut genome).unwrap().wait(&mut genome).unwrap();
            assert!(genome == case.genome(69 - agent as usize), "{name}: slot {child}");
        }
    }
}

/// At 1.5 each mutation is about a hundredth of a step. Rounding to the nearest would lose them all.
#[test]
fn a_mutation_smaller_than_the_storages_step_keeps_its_expectation() {
    for (name, device, dtype) in BACKENDS.iter().flat_map(|(n, d)| [(n, d, DType::F16), (n, d, DType::BF16)])
    {
        let (case, noise, genes) =
            (Case { agents: 1, ..linear(200_000, 1, dtype, false) }, Noise::new(6), 200_000);
        let (mut stage, mut child, scale) =
            (case.stage(&**device, Source::Own), vec![1.5; genes], 0.01 * dtype.steps()[0]);
        stage.write_genomes(&[1], &child).unwrap();
        let tensors = &[Inheritance { mix: Mix::Cut(genes), scale }];
        stage.breed(&[Birth { child: 1, parents: [1, 1], noise, rate: 1.0, tensors }], false).unwrap();
        stage.read_genomes(&[1], &mut child).unwrap().wait(&mut child).unwrap();
        // The slope of what was stored on what was meant is 1, within five of its deviations of 0.028.
        let along: f64 = (0..)
            .zip(&child)
            .map(|(gene, value)| f64::from((value - 1.5) / scale * normal(noise, gene)))
            .sum();
        assert!((along / genes as f64 - 1.0).abs() < 0.14, "{name} {dtype}: slope {}", along / genes as f64);
    }
}
