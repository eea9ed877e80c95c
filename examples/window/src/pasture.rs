//! The rules of the world. Grazers eat, lay an egg when they are fat, and starve.

use bevy::prelude::*;
use neurula::{BodyGenes, Egg, Gene, Noise, NoiseRng, Speciation, Traits, prelude::*, rand::RngExt};

/// Half the world's width and height. Its edges wrap round.
pub const EXTENT: Vec2 = Vec2::new(400.0, 250.0);
/// The most that a brain can have: how far ahead and to the left the nearest plant is, how near it is, and the energy left.
pub const SENSES: usize = 4;
const PLANTS: usize = 150;
const FEWEST: usize = 40;

#[derive(Component, Clone, Copy)]
#[require(DynamicInput, Output<2>)]
pub struct Body {
    pub place: Vec2,
    pub heading: Rot2,
    energy: f32,
}

/// The ticks until an egg hatches.
#[derive(Component, Clone, Copy)]
pub struct Incubation(u32);

#[derive(Resource, Clone)]
pub struct Pasture {
    pub network: Entity,
    pub senses: usize,
    pub plants: Vec<Vec2>,
    rng: NoiseRng,
}

impl Pasture {
    fn anywhere(&mut self) -> Vec2 {
        EXTENT * Vec2::new(self.rng.random_range(-1.0..1.0), self.rng.random_range(-1.0..1.0))
    }

    fn body(&mut self, place: Vec2) -> Body {
        Body { place, heading: Rot2::turn_fraction(self.rng.random()), energy: 1.0 }
    }

    /// The index of the plant that is nearest to `place`.
    fn nearest(&self, place: Vec2) -> Option<usize> {
        let distance = |&index: &usize| self.plants[index].distance_squared(place);
        (0..self.plants.len()).min_by(|a, b| distance(a).total_cmp(&distance(b)))
    }
}

pub fn brain(senses: usize) -> neurula::Result<Blueprint> {
    let network = Network::builder(senses).config(ExecConfig::pinned(Backend::Gpu));
    network
        .layer(Linear::new(8).activation(Tanh).named("hidden"))
        .layer(Linear::new(2).activation(Tanh).named("legs"))
        .build()
}

pub fn start(mut commands: Commands) -> Result {
    let (senses, network) = (2, brain(2)?.spawn(&mut commands));
    let genes = [Gene::new("speed", 3.0, 1.0..=6.0), Gene::new("mutation", 0.2, 0.02..=0.5).logarithmic()];
    commands.entity(network).insert((BodyGenes::new(genes)?, Speciation::default()));
    let mut pasture = Pasture { network, senses, plants: Vec::new(), rng: Noise::new(1).rng() };
    pasture.plants = (0..PLANTS).map(|_| pasture.anywhere()).collect();
    commands.insert_resource(pasture);
    Ok(())
}

pub fn sense(pasture: Res<Pasture>, mut grazers: Query<(&Body, &mut DynamicInput)>) {
    for (body, mut input) in &mut grazers {
        let way = pasture
            .nearest(body.place)
            .map_or(Vec2::ZERO, |plant| body.heading.inverse() * (pasture.plants[plant] - body.place));
        let Vec2 { x: ahead, y: left } = way.normalize_or_zero();
        let senses: [f32; SENSES] = [ahead, left, (-way.length() / 50.0).exp(), body.energy - 1.0];
        input.0 = senses[..pasture.senses].to_vec();
    }
}

pub fn graze(
    mut pasture: ResMut<Pasture>,
    mut grazers: Query<(&Output<2>, &Traits, &mut Body), Without<Egg>>,
) {
    for (&Output([turn, pace]), traits, mut body) in &mut grazers {
        let step = traits["speed"] * (0.5 + 0.5 * pace);
        body.heading = (body.heading * Rot2::radians(0.5 * turn)).fast_renormalize();
        body.place = (body.place + body.heading * Vec2::X * step + EXTENT).rem_euclid(2.0 * EXTENT) - EXTENT;
        body.energy -= 0.005 + 0.0004 * step * step;
        if let Some(plant) =
            pasture.nearest(body.place).filter(|&plant| pasture.plants[plant].distance(body.place) < 6.0)
        {
            pasture.plants.swap_remove(plant);
            body.energy += 0.4;
        }
    }
    for _ in 0..(PLANTS - pasture.plants.len()).min(3) {
        let place = pasture.anywhere();
        pasture.plants.push(place);
    }
}

pub fn breed_and_die(
    mut commands: Commands,
    mut pasture: ResMut<Pasture>,
    mut grazers: Query<(Entity, &mut Body, Option<&Traits>, Option<&mut Incubation>)>,
) {
    for _ in grazers.iter().len()..FEWEST {
        let (place, key) = (pasture.anywhere(), pasture.rng.random());
        commands.spawn((Brain::random(pasture.network, key), pasture.body(place)));
    }
    for (grazer, mut body, traits, incubation) in &mut grazers {
        match (incubation, traits) {
            (Some(incubation), _) if incubation.0 == 0 => {
                _ = commands.entity(grazer).remove::<(Egg, Incubation)>()
            }
            (Some(mut incubation), _) => incubation.0 -= 1,
            (None, Some(traits)) if body.energy >= 2.0 => {
                body.energy -= 1.0;
                let brain = Brain::child_of(grazer).mutated(Mutation::new(traits["mutation"]).rate(0.4));
                commands.spawn((brain, pasture.body(body.place), Egg, Incubation(45)));
            }
            _ if body.energy <= 0.0 => commands.entity(grazer).despawn(),
            _ => {}
        }
    }
}
