//! A million grazers that sense, walk, eat, breed and die on the GPU. The host only queues their ticks and reads a few counts.
//! Selection is nothing but eating and breeding, and `grazers.svg` shows what it achieves beside an unevolved control.
//!
//! A software adapter gets a small meadow. A number on the command line sets the population, and a second one the ticks.

mod chart;
mod shaders;

use std::{error::Error, time::Instant};

use neurula::{prelude::*, wgpu};

use self::shaders::Shaders;

/// The ticks between two readings.
const INTERVAL: u32 = 50;
/// The parts of a full cell of grass in which `world.wgsl` tallies the meals.
const TALLY_UNITS: f32 = 256.0;

/// The cells of grass that a grazer eats in 100 ticks.
struct Reading {
    tick: u32,
    control: f32,
    evolved: f32,
}

fn main() -> Result<(), Box<dyn Error>> {
    let hardware = Hardware::default();
    let adapter = hardware.wgpu()?.0.adapter_info();
    let numbers: Vec<u32> =
        std::env::args().skip(1).map(|number| number.parse()).collect::<Result<_, _>>()?;
    let usual =
        if adapter.device_type == wgpu::DeviceType::Cpu { [2_000, 1_500] } else { [1_100_000, 5_000] };
    let [crowd, ticks] = [0, 1].map(|index| numbers.get(index).copied().unwrap_or(usual[index]));
    if !(500..=4_000_000).contains(&crowd) {
        return Err("the population must be from 500 to 4,000,000".into());
    }

    let network = Network::builder(8)
        .layer(Linear::new(16).activation(Tanh))
        .layer(Linear::new(2).activation(Tanh))
        .config(ExecConfig::pinned(Backend::Gpu))
        .build()?;
    let mut agents = Agents::with_hardware(network, crowd as usize, hardware.clone())?;
    // A child needs a free row.
    agents.grow(crowd as usize * 5 / 4)?;
    let shaders = Shaders::new(&hardware, &mut agents, crowd)?;
    shaders.scatter.enqueue(&mut agents)?;

    let (start, mut readings) = (Instant::now(), Vec::new());
    println!("  tick    living     births  meals in 100 ticks: control  evolved");
    for tick in 1..=ticks {
        shaders.grow.enqueue(&mut agents)?;
        shaders.sense.enqueue(&mut agents)?;
        agents.enqueue_step()?;
        shaders.walk.enqueue(&mut agents)?;
        shaders.eat.enqueue(&mut agents)?;
        agents.enqueue_breed(Mutation::new(0.1).rate(0.2), Crossover::Uniform)?;
        shaders.settle.enqueue(&mut agents)?;
        agents.submit()?;

        if tick % INTERVAL == 0 {
            let tally = agents.read(&shaders.tally)?;
            hardware.wgpu()?.1.write_buffer(&shaders.tally, 0, &[0; 16]);
            let [control, evolved] =
                [0, 1].map(|kind| 100.0 * tally[kind] as f32 / TALLY_UNITS / tally[2 + kind] as f32);
            if tick == INTERVAL || tick % (10 * INTERVAL) == 0 {
                let counts = agents.counts()?;
                println!("{tick:6} {:9} {:10} {control:28.2} {evolved:8.2}", counts.living, counts.births);
            }
            readings.push(Reading { tick, control, evolved });
        }
    }
    let counts = agents.counts()?;
    let rate = f64::from(ticks) / start.elapsed().as_secs_f64();
    println!("{rate:.0} ticks a second on {}; {} births found no row", adapter.name, counts.refused);
    std::fs::write("grazers.svg", chart::draw(&readings, counts.living)?)?;
    println!("wrote grazers.svg");
    Ok(())
}
