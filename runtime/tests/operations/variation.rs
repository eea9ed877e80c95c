//! Gene pools, against members that are made one gene at a time and sums in `f64`.

use std::sync::Arc;

use neurula_tensor::{
    Activation, Among, DType, GeneLayout, GenePool, GraphInternals, Noise, Perturbation,
    PerturbationInternals, Pick, Program, Recorder, Source, Stage, Tensor, Variation, reference::relative_l2,
};

use crate::{breeding::normal, case::*};

/// Two layers with a frozen 16-bit scale between them. No tensor is whole blocks of genes.
fn network([inputs, hidden]: [usize; 2]) -> Case {
    Case::numbers(inputs, |b, x| {
        let (weight, bias) = (b.parameter(&[hidden, inputs]), b.parameter(&[hidden]));
        b.dtype = DType::F16;
        let frozen = b.parameter(&[hidden]);
        b.dtype = DType::F32;
        b.graph.freeze(frozen);
        let (head, scale) = (b.parameter(&[3, hidden]), b.graph.constant(frozen)?);
        let sums = b.graph.linear(x, weight, Some(bias))?;
        let hidden = b.graph.activate(sums, Activation::Tanh)?;
        let scaled = b.graph.multiply(hidden, scale)?;
        b.graph.linear(scaled, head, None)
    })
}

const FROZEN: usize = 2;

fn layout(case: &Case) -> GeneLayout {
    GeneLayout::of(case.graph.parameters())
}

fn breeder(case: &Case, (_, device): &Backend, source: Source, max_parents: usize) -> Box<dyn Stage> {
    let program = Arc::new(Program::compile(&case.graph, case.output, 1..case.graph.node_count()));
    let mut stage = device.stage(program, source, &Recorder::default()).unwrap();
    stage.open_gene_pool(Arc::new(layout(case)), max_parents).unwrap();
    stage
}

/// The mutation of a birth with this noise, as a vector.
fn normals(case: &Case, noise: Noise) -> Vec<f64> {
    let learned = (0u64..).zip(case.graph.parameters()).filter(|(_, parameter)| parameter.is_learned());
    let of_tensor = |(index, parameter): (u64, &neurula_tensor::Parameter)| {
        let [rows, columns] = parameter.matrix();
        let counter = move |at: usize| ((2 * index) << 32) + (at % columns * rows + at / columns) as u64;
        (0..rows * columns).map(move |at| f64::from(normal(noise, counter(at))))
    };
    learned.flat_map(of_tensor).collect()
}

fn member(case: &Case, parents: &[Vec<f64>], variation: &Variation, number: usize) -> Vec<f64> {
    if number < variation.copies {
        return parents[number].clone();
    }
    let (draw, sign) = match variation.is_mirrored {
        true => (number / 2, [1.0, -1.0][number % 2]),
        false => (number, 1.0),
    };
    let noise = variation.noise.fork(draw as u64);
    let [mother, father] =
        [0, 32].map(|shift| &parents[(noise.bits(u64::MAX) >> shift) as u32 as usize % variation.parents]);
    let along = f64::from(variation.line * noise.normal(u64::MAX - 1));
    let gene = |(at, z): (usize, f64)| {
        let scale = f64::from(variation.scale) * if variation.has_scales { parents[1][at] } else { 1.0 };
        mother[at] + along * (father[at] - mother[at]) + sign * scale * z
    };
    normals(case, noise).into_iter().enumerate().map(gene).collect()
}

fn founders(case: &Case, count: u64) -> Vec<Vec<f64>> {
    let dimensions = layout(case).dimensions() as u64;
    let parent = |seed| (0..dimensions).map(|at| f64::from(Noise::new(seed).uniform(at))).collect();
    (0..count).map(parent).collect()
}

fn narrowed(vectors: &[Vec<f64>]) -> Vec<f32> {
    vectors.iter().flatten().map(|&value| value as f32).collect()
}

fn read(case: &Case, pool: &mut dyn GenePool, picks: &[Pick]) -> Vec<f32> {
    let mut values = vec![f32::NAN; picks.len() * layout(case).dimensions()];
    pool.read(picks, &mut values).unwrap();
    values
}

#[track_caller]
fn assert_close(expected: &[f64], actual: &[f32], (name, _): &Backend) {
    let error = relative_l2(expected, actual);
    assert!(expected.len() == actual.len() && error <= TOLERANCE, "{name}: error {error:e}");
}

/// Those of the evolution strategies, PGPE, the genetic algorithm and MAP-Elites.
fn variations() -> [Variation; 4] {
    let plain = Variation::around_center(Noise::new(3), 0.25);
    [
        Variation { is_mirrored: true, ..plain },
        Variation { is_mirrored: true, has_scales: true, ..plain },
        Variation { copies: 2, parents: 5, ..plain },
        Variation { parents: 5, line: 0.2, ..plain },
    ]
}

/// The members are a rank's share, which starts in the middle of a pair.
fn check_members(backends: &[Backend], case: &Case, members: std::ops::Range<usize>) {
    let (parents, count, frozen) = (founders(case, 5), members.len(), case.tensors(0).remove(FROZEN));
    let picks = Vec::from_iter(members.clone().map(|member| Pick::Member(member as u32)));
    for backend in backends {
        let mut breeder = breeder(case, backend, Source::Own, 5);
        breeder.reserve(count + 1).unwrap();
        breeder.broadcast(FROZEN, &frozen, count + 1).unwrap();
        for variation in variations() {
            breeder.gene_pool().set(&narrowed(&parents), variation).unwrap();
            breeder.make_members(members.clone(), 1).unwrap();
            let asked = read(case, breeder.gene_pool(), &picks);
            let expected = members.clone().flat_map(|number| member(case, &parents, &variation, number));
            assert_close(&Vec::from_iter(expected), &asked, backend);

            let (length, place) = (case.genome(0).len(), &case.graph.parameters()[FROZEN].genes);
            let mut played = vec![f32::NAN; count * length];
            breeder
                .read_genomes(&Vec::from_iter(1..=count as u32), &mut played)
                .unwrap()
                .wait(&mut played)
                .unwrap();
            for (played, asked) in played.chunks(length).zip(asked.chunks(asked.len() / count)) {
                let whole = [&asked[..place.start], &frozen.to_vec(), &asked[place.start..]].concat();
                assert!(played == whole, "{}: a slot has other bits for {variation:?}", backend.0);
            }
        }
    }
}

fn check_selection(backends: &[Backend], case: &Case) {
    let ([.., first, second], parents) = (variations(), founders(case, 5));
    let picks = [Pick::Member(9), Pick::Parent(4), Pick::Member(1), Pick::Member(300), Pick::Member(9)];
    let survivors = [9, 4, 1, 300, 9].map(|number| match number {
        4 => parents[4].clone(),
        _ => member(case, &parents, &first, number),
    });
    let children = Vec::from_iter((0..150).map(|number| member(case, &survivors, &second, number)));
    let deviation = |genomes: &[Vec<f64>]| {
        let (count, dimensions) = (genomes.len() as f64, genomes[0].len());
        let variance = |at: usize| {
            let mean = genomes.iter().map(|genome| genome[at]).sum::<f64>() / count;
            genomes.iter().map(|genome| (genome[at] - mean).powi(2)).sum::<f64>() / count
        };
        ((0..dimensions).map(variance).sum::<f64>() / dimensions as f64).sqrt()
    };
    for backend in backends {
        let mut breeder = breeder(case, backend, Source::Own, 5);
        let pool = breeder.gene_pool();
        pool.set(&narrowed(&parents), first).unwrap();
        let chosen = read(case, pool, &picks);
        pool.select(&picks, second).unwrap();
        assert!(read(case, pool, &[0, 1, 2, 3, 4].map(Pick::Parent)) == chosen, "{}", backend.0);
        assert_close(&children[149], &read(case, pool, &[Pick::Member(149)]), backend);
        for (among, genomes) in [(Among::Members(150), &children[..]), (Among::Parents(5), &survivors)] {
            let survey = pool.survey(3, among).unwrap().wait().unwrap();
            assert_close(&survivors[3], &survey.best, backend);
            assert_close(&[deviation(genomes)], &[survey.diversity as f32], backend);
        }
    }
}

fn weights(draws: usize) -> Vec<[f32; 2]> {
    (0..draws as u64).map(|draw| [0, 1].map(|seed| Noise::new(seed).uniform(draw) - 0.4)).collect()
}

fn weighted_sum(vectors: &[Vec<f64>], term: impl Fn(usize, f64) -> f64) -> Vec<f64> {
    let sum = |at: usize| vectors.iter().enumerate().map(|(draw, vector)| term(draw, vector[at])).sum();
    (0..vectors[0].len()).map(sum).collect()
}

fn check_sums(backends: &[Backend], case: &Case, draws: usize) {
    let ([variation, ..], weights) = (variations(), weights(draws));
    let noise = Vec::from_iter((0..draws).map(|draw| normals(case, variation.noise.fork(draw as u64))));
    let lengths = Vec::from_iter(noise.iter().map(|z| z.iter().map(|z| z * z).sum()));
    let expected = [0, 1]
        .map(|moment| weighted_sum(&noise, |draw, z| f64::from(weights[draw][moment]) * [z, z * z][moment]));
    for backend in backends {
        let mut breeder = breeder(case, backend, Source::Own, 1);
        let pool = breeder.gene_pool();
        pool.set(&narrowed(&founders(case, 1)), variation).unwrap();
        // Both are under way at once, and the first arrives with no one waiting for it.
        let (sums, squared) = (pool.sum_noise(&weights).unwrap(), pool.squared_lengths(draws).unwrap());
        while !sums.is_ready() {
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        assert_close(&lengths, &squared.wait().unwrap(), backend);
        for (expected, actual) in expected.iter().zip(sums.wait().unwrap()) {
            assert_close(expected, &actual, backend);
        }
    }
}

fn check_low_rank(backends: &[Backend], case: &Case, draws: usize, rank: usize) {
    let (variation, weights) = (Variation { rank: Some(rank), ..variations()[0] }, weights(draws));
    let perturbation = |draw, scale| Perturbation::new(variation.noise.fork(draw as u64), scale).rank(rank);
    let noise_of = |draw: usize| {
        let learned = case.graph.parameters().iter().enumerate().filter(|entry| entry.1.is_learned());
        let of_tensor = |entry: (usize, &neurula_tensor::Parameter)| {
            let mut values = vec![0.0; entry.1.genes.len()];
            perturbation(draw, 1.0).add_to(entry, &mut values);
            values
        };
        learned.flat_map(of_tensor).map(f64::from).collect()
    };
    let noise = Vec::from_iter((0..draws).map(noise_of));
    let expected = weighted_sum(&noise, |draw, z| f64::from(weights[draw][0]) * z);
    for backend in backends {
        let (mut breeder, mut stored) = (breeder(case, backend, Source::Perturbed, 0), [f32::NAN; 8]);
        breeder.gene_pool().set(&[], variation).unwrap();
        assert_close(
            &expected,
            &breeder.gene_pool().sum_noise(&weights).unwrap().wait().unwrap()[0],
            backend,
        );
        breeder.reserve(3).unwrap();
        breeder.make_members(7..9, 1).unwrap();
        breeder.read_genomes(&[1, 2], &mut stored).unwrap().wait(&mut stored).unwrap();
        let members = [perturbation(3, -0.25), perturbation(4, 0.25)].map(Perturbation::to_numbers);
        assert_eq!(stored, members.as_flattened(), "{}", backend.0);
    }
}

#[test]
fn members_match_gene_for_gene_and_a_slot_has_the_bits_that_are_read() {
    check_members(&BACKENDS, &network([1, 1]), 0..3);
    check_members(&BACKENDS, &network([7, 19]), 1..70);
    check_members(&BACKENDS, &network([67, 65]), 3..12);
}

#[test]
fn survivors_become_parents_and_their_spread_is_measured() {
    check_selection(&BACKENDS, &network([7, 19]));
    check_selection(&BACKENDS, &network([67, 33]));
}

#[test]
fn the_sums_of_an_update_match() {
    check_sums(&BACKENDS, &network([1, 1]), 1);
    check_sums(&BACKENDS, &network([3, 5]), 8300);
    check_sums(&BACKENDS, &network([67, 33]), 37);
}

#[test]
fn the_sum_of_low_rank_perturbations_matches() {
    check_low_rank(&BACKENDS, &network([7, 19]), 300, 1);
    check_low_rank(&BACKENDS, &network([3, 515]), 5, 3);
}

#[test]
fn a_later_broadcast_replaces_one_that_is_still_waiting() {
    let case = network([2, 3]);
    for backend in &*BACKENDS {
        let (mut breeder, mut genome) = (breeder(&case, backend, Source::Own, 1), case.genome(0));
        breeder.reserve(2).unwrap();
        for (value, slots) in [(1.0, 2), (2.0, 1)] {
            breeder
                .broadcast(FROZEN, &Tensor::encoded(&[3], DType::F16, &[value; 3]).unwrap(), slots)
                .unwrap();
        }
        for (slot, value) in [(0, 2.0), (1, 1.0)] {
            breeder.read_genomes(&[slot], &mut genome).unwrap().wait(&mut genome).unwrap();
            assert_eq!(genome[case.graph.parameters()[FROZEN].genes.clone()], [value; 3], "{}", backend.0);
        }
    }
}

/// The parents then lie in several slabs, the members in several pages, and a sum takes several trips.
#[test]
#[cfg(feature = "gpu")]
fn a_generation_larger_than_a_binding_matches() {
    let Some(gpu) = open_gpu() else { return };
    let small: [Backend; 1] = [("small bindings".into(), Box::new(gpu.with_binding_limit(8192)))];
    let case = network([37, 33]);
    check_members(&small, &case, 1..9);
    check_selection(&small, &case);
    check_sums(&small, &case, 40);
    check_low_rank(&small, &case, 40, 2);
}

/// A GPU sums it in bands of rows.
#[test]
fn the_sum_of_low_rank_perturbations_of_a_large_matrix_matches() {
    check_low_rank(&BACKENDS[..], &network([2100, 2000]), 2, 1);
}
