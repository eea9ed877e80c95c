//! What only a population on the GPU does.

use neurula::{Error, ndarray::Array2, prelude::*};

use super::{model::Rows, small};
use crate::support::*;

pub fn write(agents: &mut Agents, hardware: &Hardware, fates: Option<&Vec<Fate>>, input: Option<&Vec<f32>>) {
    let words = |fate: &Fate| {
        [
            fate.dies.into(),
            fate.resets.into(),
            fate.children.into(),
            fate.mate.map_or(u32::MAX, |mate| mate as u32),
        ]
    };
    if let Some(fates) = fates {
        write_fates(agents, hardware, &Vec::from_iter(fates.iter().map(words)));
    }
    if let Some(input) = input {
        hardware.wgpu().unwrap().1.write_buffer(
            &agents.buffers().unwrap().input,
            0,
            bytemuck::cast_slice(input),
        );
    }
}

fn write_fates(agents: &mut Agents, hardware: &Hardware, fates: &[[u32; 4]]) {
    let buffer = agents.buffers().unwrap().fates;
    hardware.wgpu().unwrap().1.write_buffer(&buffer, 0, bytemuck::cast_slice(fates));
}

pub fn breed(agents: &mut Agents, mutation: Mutation, crossover: Crossover) -> Vec<Rows> {
    let births = agents.buffers().unwrap().births;
    agents.enqueue_breed(mutation, crossover).unwrap();
    let words = agents.read(&births).unwrap();
    let rows = |&[row, mother, father]: &[u32; 3]| {
        (row as usize, mother as usize, (father != u32::MAX).then_some(father as usize))
    };
    words[2..].as_chunks().0[..words[0] as usize].iter().map(rows).collect()
}

pub fn step(agents: &mut Agents) -> Vec<f32> {
    let output = agents.buffers().unwrap().output;
    agents.enqueue_step().unwrap();
    agents.read(&output).unwrap().into_iter().map(f32::from_bits).collect()
}

#[test]
fn wild_fates_are_counted_faults_and_an_extinct_population_still_ticks() {
    if !has_gpu() {
        return;
    }
    let (mut agents, hardware) = (Agents::new(small(Backend::Gpu), 4).unwrap(), Hardware::default());
    agents.grow(6).unwrap();
    let fates =
        [[0, 0, 1, 0x7fff_ffff], [0, 0, 256, u32::MAX], [0, 0, u32::MAX, 0], [9, 0, 1, 5], [1, 1, 1, 0]];
    write_fates(&mut agents, &hardware, &fates);
    assert_eq!(breed(&mut agents, 0.1.into(), Crossover::Blend), []);
    // The fates have been used up.
    assert_eq!(breed(&mut agents, 0.1.into(), Crossover::Blend), []);
    let counts = agents.counts().unwrap();
    assert_eq!((counts.living, counts.deaths, counts.faults, counts.refused), (3, 1, 4, 0));

    assert!(step(&mut agents)[..6].iter().all(|&value| value != 0.0));
    write_fates(&mut agents, &hardware, &[[1, 0, 0, 0]; 6]);
    breed(&mut agents, 0.1.into(), Crossover::Blend);
    assert_eq!((step(&mut agents), agents.counts().unwrap().living), (vec![0.0; 12], 0));
}

#[test]
fn ticks_are_only_queued_and_growing_keeps_the_buffers_contents() {
    let Some((_, hardware)) = borrowed(1 << 24) else { return };
    let mut agents = Agents::with_hardware(small(Backend::Gpu), 2, hardware.clone()).unwrap();
    let (old, input) = (agents.buffers().unwrap(), random(1, 6));
    let fates = vec![Fate { children: 2, ..Fate::default() }; 2];
    write(&mut agents, &hardware, Some(&fates), Some(&input));
    agents.grow(5).unwrap();
    let buffers = agents.buffers().unwrap();
    assert!(
        buffers != old && bytemuck::cast_slice::<_, f32>(&agents.read(&buffers.input).unwrap())[..6] == input
    );
    let arrived = output_before_the_queue(&hardware, &buffers.output, || {
        agents.enqueue_breed(0.1, Crossover::Uniform).unwrap();
        agents.enqueue_step().unwrap();
        agents.enqueue_breed(0.1, Crossover::Uniform).unwrap();
    });
    assert_eq!(arrived, [0.0; 10]);
    let counts = agents.counts().unwrap();
    assert_eq!((counts.births, counts.refused, agents.read(&buffers.living).unwrap()), (3, 1, vec![1; 5]));
}

/// The host knows only how many steps have been queued, which is more than any agent has taken.
#[test]
fn the_context_limits_the_living_and_not_the_dead() {
    if !has_gpu() {
        return;
    }
    let network = Network::builder(2)
        .layer(neurula::layers::PositionEmbedding::new(3))
        .config(ExecConfig::pinned(Backend::Gpu));
    let mut agents = Agents::new(network.build().unwrap(), 2).unwrap();
    for _ in 0..3 {
        write_fates(&mut agents, &Hardware::default(), &[[1, 0, 1, u32::MAX], [0, 1, 0, 0]]);
        agents.enqueue_breed(0.0, Crossover::Uniform).unwrap();
        (0..3).for_each(|_| agents.enqueue_step().unwrap());
    }
    assert_mentions(agents.enqueue_step().unwrap_err(), &["4 steps", "3 positions"]);
}

#[test]
fn what_cannot_live_on_the_gpu_says_why() {
    let mut agents = Agents::new(small(Backend::Cpu), 2).unwrap();
    assert_mentions(agents.enqueue_step().unwrap_err(), &["pinned(Backend::Gpu)"]);
    let Some((device, hardware)) = borrowed(1 << 20) else { return };
    let attending = stateful().config(ExecConfig::pinned(Backend::Gpu)).build().unwrap();
    let mut agents = Agents::with_hardware(attending, 600, hardware.clone()).unwrap();
    assert_mentions(agents.buffers().unwrap_err(), &["600 agents", "64", "window"]);

    let mut agents = Agents::with_hardware(small(Backend::Gpu), 2, hardware).unwrap();
    agents.enqueue_step().unwrap();
    device.destroy();
    assert!(matches!(agents.counts().unwrap_err().cause(), Error::Lost(_)));
}

#[test]
fn a_gpu_that_auto_chose_takes_no_genome_with_it() {
    let Some((device, hardware)) = tempting(1 << 24) else { return };
    let network = Network::builder(64).layer(Linear::new(64)).build().unwrap();
    let mut agents = Agents::with_hardware(network, 300, hardware).unwrap();
    let mut fates = vec![Fate::default(); 300];
    (fates[1].dies, fates[2].children) = (true, 1);
    agents.breed(&fates, 0.1, Crossover::Uniform).unwrap();
    let input = Array2::ones((300, 64));
    let (before, genomes) = (agents.step(input.view()).unwrap(), agents.genomes(&[1, 299]).unwrap());
    assert_eq!(agents.backend(), Backend::Gpu);
    device.destroy();
    let after = agents.step(input.view()).unwrap();
    assert!(agents.backend() == Backend::Cpu && agents.genomes(&[1, 299]).unwrap() == genomes);
    assert_close(
        &Vec::from_iter(before.iter().map(|&value| value.into())),
        after.as_slice().unwrap(),
        "outputs",
    );
}
