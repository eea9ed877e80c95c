//! Foragers and hunters with different brains, in a headless world where selection comes only from eating
//! and breeding.
//!
//! `cargo run --release --example ecosystem [FOLDER]` writes `ecosystem.gif` and `ecosystem.svg`, by default
//! to `runs`.
//!
//! Food is scarce, so what a creature eats in the wild says more about its rivals than about itself. Copies
//! of the living are therefore tried in a world of their own, and so are controls with random brains.

mod life;
mod pictures;

use std::path::PathBuf;

use neurula::{bevy_app::App, bevy_ecs::prelude::*, prelude::*};

use crate::life::{Body, Meadow, Species};

const SEEDS: [u64; 3] = [1, 2, 3];
const TICKS: u32 = 10_000;
const TICKS_BETWEEN_TRIALS: u32 = 1000;
const TRIAL_TICKS: u32 = 500;
/// Of each species.
const ENTRANTS: [usize; 2] = [60, 30];
/// The last ticks of the first seed are filmed.
const FILMED_TICKS: u32 = 200;

/// The meals that each creature of one species had in a trial.
struct Score {
    tick: u32,
    evolved: f32,
    control: f32,
}

fn tick(app: &mut App) -> neurula::Result<()> {
    app.update();
    app.world().resource::<Faults>().check()
}

/// The mean meals of `species` with these genomes. The other species, and any without one, are unevolved.
fn trial(seed: u64, species: Species, genomes: &[Genome]) -> neurula::Result<f32> {
    let mut app = life::world(seed, true)?;
    app.world_mut().resource_scope(|world, mut meadow: Mut<Meadow>| {
        for (kind, entrants) in Species::ALL.into_iter().zip(ENTRANTS) {
            let (network, mut genomes) = (meadow.networks[kind as usize], genomes.iter().cycle());
            for _ in 0..entrants {
                let key = meadow.key();
                let given = if kind == species { genomes.next() } else { None };
                let brain = given.map_or(Brain::random(network, key), |genome| {
                    Brain::from_genome(network, genome.clone())
                });
                world.spawn((kind, meadow.body(), brain));
            }
        }
    });
    (0..TRIAL_TICKS).try_for_each(|_| tick(&mut app))?;
    let mut creatures = app.world_mut().query::<(&Species, &Body)>();
    let meals: u32 =
        creatures.iter(app.world()).filter(|(kind, _)| **kind == species).map(|(_, body)| body.meals).sum();
    Ok(meals as f32 / ENTRANTS[species as usize] as f32)
}

/// Tries a sample of the living, chosen by id and so at random.
fn score(world: &mut World, species: Species, seed: u64, tick: u32) -> neurula::Result<Score> {
    let mut creatures = world.query::<(Entity, &Species, &Lineage)>();
    let mut living: Vec<_> = creatures
        .iter(world)
        .filter(|(_, kind, _)| **kind == species)
        .map(|(creature, _, lineage)| (lineage.id(), creature))
        .collect();
    living.sort();
    let sample = living.iter().take(ENTRANTS[species as usize]);
    let genomes: Vec<_> =
        sample.map(|&(_, creature)| dna::flatten(world, creature)).collect::<Result<_, _>>()?;
    let seed = seed << 32 | u64::from(tick);
    Ok(Score { tick, evolved: trial(seed, species, &genomes)?, control: trial(seed, species, &[])? })
}

fn main() -> Result {
    let folder = std::env::args_os().nth(1).map_or(PathBuf::from("runs"), PathBuf::from);
    std::fs::create_dir_all(&folder)?;
    let (mut film, mut curves) = (pictures::Film::new()?, [Vec::new(), Vec::new()]);
    for seed in SEEDS {
        let (mut app, mut scores) = (life::world(seed, false)?, [Vec::new(), Vec::new()]);
        for now in 0..=TICKS {
            tick(&mut app)?;
            if now % TICKS_BETWEEN_TRIALS == 1 || now == TICKS {
                for species in Species::ALL {
                    scores[species as usize].push(score(app.world_mut(), species, seed, now)?);
                }
            }
            if seed == SEEDS[0] && now > TICKS - FILMED_TICKS && now % 2 == 0 {
                film.shoot(app.world_mut())?;
            }
        }
        for (species, scores) in Species::ALL.into_iter().zip(scores) {
            let Score { evolved, control, .. } = scores[scores.len() - 1];
            println!(
                "seed {seed}, {species:?}s: {evolved:.1} meals each, {:.1} times the controls' {control:.1}",
                evolved / control
            );
            curves[species as usize].push(scores);
        }
    }
    std::fs::write(folder.join("ecosystem.gif"), film.finish()?)?;
    std::fs::write(folder.join("ecosystem.svg"), pictures::plot(&curves)?)?;
    println!("wrote ecosystem.gif and ecosystem.svg to {}", folder.display());
    Ok(())
}
