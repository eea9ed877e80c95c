//! Foragers and hunters with different brains, in a headless world where selection comes only from eating
//! and breeding.
//!
//! `cargo run --release --example ecosystem [FOLDER]` writes `ecosystem.gif` and `ecosystem.svg`, by default
//! to `runs`. Of the first seed it also keeps a chart of the species, the hunters' family tree, and one hunter as a file and as an
//! inspector sees it. With `-- --grow`, brains are graphs that start without a hidden node, and `growth.svg` shows how they grow.
//!
//! Food is scarce, so what a creature eats in the wild says more about its rivals than about itself. Copies
//! of the living are therefore tried in a world of their own, and so are controls with random brains.

mod grid;
mod inspector;
mod life;
mod pictures;
mod species;

use std::path::{Path, PathBuf};

use neurula::{FamilyTree, bevy_app::App, bevy_ecs::prelude::*, prelude::*};

use crate::life::{Body, Brains, GRAPH, Kind, Meadow, Settings};

const SEEDS: [u64; 3] = [1, 2, 3];
const TICKS: u32 = 10_000;
const TICKS_BETWEEN_TRIALS: u32 = 1000;
const TICKS_BETWEEN_CENSUSES: u32 = 50;
const TRIAL_TICKS: u32 = 500;
/// Of each kind.
const ENTRANTS: [usize; 2] = [60, 30];
/// The last ticks of the first seed are filmed.
const FILMED_TICKS: u32 = 200;

/// The meals that each creature of one kind had in a trial.
struct Score {
    tick: u32,
    evolved: f32,
    control: f32,
    /// The mean hidden nodes and enabled links of the evolved, if they are graphs.
    size: [f32; 2],
}

fn world(seed: u64, brains: Brains, is_trial: bool) -> neurula::Result<App> {
    let mut app = life::rules(Hardware::default());
    life::begin(app.world_mut(), Settings { seed, brains, is_trial, ..Settings::default() }, Backend::Cpu)?;
    let hunters = app.world().resource::<Meadow>().networks[Kind::Hunter as usize];
    app.world_mut().entity_mut(hunters).insert(FamilyTree::default());
    Ok(app)
}

fn tick(app: &mut App) -> neurula::Result<()> {
    app.update();
    app.world().resource::<Faults>().check()
}

/// The mean meals of `kind` with these genomes. The other kind, and any without one, are unevolved.
fn trial(seed: u64, brains: Brains, kind: Kind, genomes: &[Genome]) -> neurula::Result<f32> {
    let mut app = world(seed, brains, true)?;
    app.world_mut().resource_scope(|world, mut meadow: Mut<Meadow>| {
        for (entered, entrants) in Kind::ALL.into_iter().zip(ENTRANTS) {
            let (network, mut genomes) = (meadow.networks[entered as usize], genomes.iter().cycle());
            for _ in 0..entrants {
                let key = meadow.key();
                let given = if entered == kind { genomes.next() } else { None };
                let brain = given.map_or(Brain::random(network, key), |genome| {
                    Brain::from_genome(network, genome.clone())
                });
                world.spawn((entered, meadow.body(), brain));
            }
        }
    });
    (0..TRIAL_TICKS).try_for_each(|_| tick(&mut app))?;
    let mut creatures = app.world_mut().query::<(&Kind, &Body)>();
    let meals: u32 =
        creatures.iter(app.world()).filter(|(own, _)| **own == kind).map(|(_, body)| body.meals).sum();
    Ok(meals as f32 / ENTRANTS[kind as usize] as f32)
}

/// Tries a sample of the living, chosen by id and so at random.
fn score(world: &mut World, brains: Brains, kind: Kind, seed: u64, tick: u32) -> neurula::Result<Score> {
    let mut creatures = world.query::<(Entity, &Kind, &Lineage)>();
    let mut living: Vec<_> = creatures
        .iter(world)
        .filter(|(_, own, _)| **own == kind)
        .map(|(creature, _, lineage)| (lineage.id(), creature))
        .collect();
    living.sort();
    let sample = living.iter().take(ENTRANTS[kind as usize]);
    let genomes: Vec<_> =
        sample.map(|&(_, creature)| dna::flatten(world, creature)).collect::<Result<_, _>>()?;
    let seed = seed << 32 | u64::from(tick);
    let mut size = [0.0; 2];
    for genome in genomes.iter().filter(|_| brains == Brains::Growing) {
        let wiring = genome.wiring(GRAPH)?;
        size[0] += (wiring.nodes().len() - wiring.outputs()) as f32 / genomes.len() as f32;
        size[1] += wiring.links().iter().filter(|link| link.is_enabled).count() as f32 / genomes.len() as f32;
    }
    Ok(Score {
        tick,
        evolved: trial(seed, brains, kind, &genomes)?,
        control: trial(seed, brains, kind, &[])?,
        size,
    })
}

/// Writes the hunters' family tree, and the best-fed of them.
fn keep_a_hunter(app: &mut App, folder: &Path) -> Result {
    let world = app.world_mut();
    let hunters = world.resource::<Meadow>().networks[Kind::Hunter as usize];
    let tree = world.get::<FamilyTree>(hunters).ok_or("the hunters have no family tree")?;
    std::fs::write(folder.join("hunters.newick"), tree.to_newick())?;
    std::fs::write(folder.join("hunters.csv"), tree.to_csv())?;
    let mut creatures = world.query::<(Entity, &Kind, &Body)>();
    let best_fed = creatures
        .iter(world)
        .filter(|(_, kind, _)| **kind == Kind::Hunter)
        .max_by(|a, b| a.2.energy.total_cmp(&b.2.energy));
    let (hunter, ..) = best_fed.ok_or("the hunters have died out")?;
    std::fs::write(folder.join("hunter.json"), serde_json::to_string(&dna::Creature::of(world, hunter)?)?)?;
    Ok(std::fs::write(folder.join("hunter.svg"), inspector::watch(app, hunter)?)?)
}

fn main() -> Result {
    let (flags, folders): (Vec<_>, Vec<_>) = std::env::args_os().skip(1).partition(|word| word == "--grow");
    let brains = if flags.is_empty() { Brains::Fixed } else { Brains::Growing };
    let folder = folders.first().map_or(PathBuf::from("runs"), PathBuf::from);
    std::fs::create_dir_all(&folder)?;
    let (mut film, mut curves) = (pictures::Film::new()?, [Vec::new(), Vec::new()]);
    let mut censuses = Vec::new();
    for seed in SEEDS {
        let (mut app, mut scores) = (world(seed, brains, false)?, [Vec::new(), Vec::new()]);
        for now in 0..=TICKS {
            tick(&mut app)?;
            if now % TICKS_BETWEEN_TRIALS == 1 || now == TICKS {
                for kind in Kind::ALL {
                    scores[kind as usize].push(score(app.world_mut(), brains, kind, seed, now)?);
                }
            }
            if seed == SEEDS[0] && now > TICKS - FILMED_TICKS && now % 2 == 0 {
                film.shoot(app.world_mut())?;
            }
            if seed == SEEDS[0] && now % TICKS_BETWEEN_CENSUSES == 0 {
                censuses.push((now, species::census(app.world())));
            }
        }
        if seed == SEEDS[0] {
            keep_a_hunter(&mut app, &folder)?;
        }
        for (kind, scores) in Kind::ALL.into_iter().zip(scores) {
            let Score { evolved, control, .. } = scores[scores.len() - 1];
            println!(
                "seed {seed}, {kind:?}s: {evolved:.1} meals each, {:.1} times the controls' {control:.1}",
                evolved / control
            );
            curves[kind as usize].push(scores);
        }
    }
    std::fs::write(folder.join("ecosystem.gif"), film.finish()?)?;
    std::fs::write(folder.join("ecosystem.svg"), pictures::meals(&curves)?)?;
    std::fs::write(folder.join("species.svg"), species::chart(&censuses)?)?;
    if brains == Brains::Growing {
        std::fs::write(folder.join("growth.svg"), pictures::growth(&curves)?)?;
    }
    println!("wrote the pictures to {}", folder.display());
    Ok(())
}
