//! The rules of the world. Nothing here scores anyone: creatures eat, lay an egg when they are fat, and die.
//!
//! The page in examples/web runs by them too.

use std::f32::consts::TAU;

use neurula::{
    BodyGenes, Egg, Gene, Noise, Speciation, Traits,
    bevy_app::prelude::*,
    bevy_ecs::prelude::*,
    prelude::*,
    wiring::{NodeActivation, Rewiring},
};
use serde::{Deserialize, Serialize};

use crate::grid::{Grid, Point};

/// The side of the usual world. Counts of plants and creatures are for this size, and grow with the area.
pub const SIZE: f32 = 120.0;
pub const SIGHT: f32 = 16.0;
const REACH: f32 = 1.0;
/// The ticks for which an egg lies still. It can be eaten meanwhile.
const INCUBATION: u32 = 10;
const MAX_PLANTS: f32 = 300.0;
/// The plants that grow in a tick.
const SPROUTS: f32 = 5.0;

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub seed: u64,
    /// The side of the world, whose edges wrap round.
    pub size: f32,
    /// A factor on the plants.
    pub food: f32,
    /// The chance that a child's gene mutates.
    pub mutation: f32,
    pub hunters: bool,
    pub brains: Brains,
    /// In a trial nobody is born or dies, and whatever is eaten comes back elsewhere.
    pub is_trial: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            seed: 1,
            size: SIZE,
            food: 1.0,
            mutation: 0.3,
            hunters: true,
            brains: Brains::Fixed,
            is_trial: false,
        }
    }
}

impl Settings {
    /// In usual worlds.
    fn area(self) -> f32 {
        (self.size / SIZE).powi(2)
    }

    /// What stands for these `plants` of the usual world.
    fn greenery(self, plants: f32) -> usize {
        (plants * self.food * self.area()).ceil() as usize
    }
}

#[derive(Component, Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// Eats plants.
    Forager,
    /// Eats foragers.
    Hunter,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Brains {
    /// Only their weights evolve.
    Fixed,
    /// Graphs that start without a hidden node.
    Growing,
}

/// The layer of a growing brain.
pub const GRAPH: &str = "graph";

struct Habits {
    speed: f32,
    /// The energy of a meal, and that spent in a tick. A creature breeds at 2, and gives its egg some of that.
    meal: f32,
    upkeep: f32,
    /// What each of its kind adds to that, as territories shrink.
    crowding: f32,
    /// The ticks for which a meal keeps it from the next.
    digestion: u32,
    /// Below this many, newcomers with random brains arrive.
    fewest: f32,
}

impl Kind {
    pub const ALL: [Self; 2] = [Self::Forager, Self::Hunter];

    fn habits(self) -> Habits {
        match self {
            Self::Forager => {
                Habits { speed: 0.6, meal: 0.3, upkeep: 0.005, crowding: 0.0, digestion: 0, fewest: 80.0 }
            }
            Self::Hunter => {
                Habits { speed: 0.9, meal: 0.5, upkeep: 0.0, crowding: 0.0003, digestion: 25, fewest: 15.0 }
            }
        }
    }

    /// Both sense the nearest food, the nearest hunter and their own energy, and choose a turn and a speed.
    fn network(self, brains: Brains) -> neurula::Result<Blueprint> {
        let network = Network::builder(7);
        if brains == Brains::Growing {
            // A world has few generations, so nodes come often.
            let layer =
                Topology::new(2).recurrent(self == Self::Hunter).activations([NodeActivation::Clamped]);
            let layer = layer.rewiring(Rewiring { add_node: 0.15, ..Rewiring::default() });
            return network.layer(layer.named(GRAPH)).build();
        }
        let hidden: neurula::layers::Block = match self {
            Self::Forager => Linear::new(12).activation(Tanh).into(),
            Self::Hunter => Gru::new(8).into(),
        };
        network.layer(hidden).layer(Linear::new(2).activation(Tanh)).build()
    }
}

#[derive(Component, Clone, Copy, Serialize, Deserialize)]
#[require(Input<7>, Output<2>)]
pub struct Body {
    /// Creatures take their turns by it, since the order of a query changes with their components.
    pub number: u64,
    pub place: Point,
    pub heading: f32,
    pub meals: u32,
    pub energy: f32,
    digesting: u32,
    /// The ticks that it has lain as an egg.
    incubated: u32,
}

#[derive(Resource, Clone, Serialize, Deserialize)]
pub struct Meadow {
    pub settings: Settings,
    pub tick: u64,
    pub plants: Vec<Point>,
    /// Indexed by [`Kind`].
    pub networks: [Entity; 2],
    /// How many bodies and random numbers it has made.
    bodies: u64,
    draws: u64,
}

impl Meadow {
    pub fn key(&mut self) -> u64 {
        self.draws += 1;
        Noise::new(self.settings.seed).bits(self.draws)
    }

    fn below(&mut self, end: f32) -> f32 {
        self.draws += 1;
        end * Noise::new(self.settings.seed).uniform(self.draws)
    }

    fn anywhere(&mut self) -> Point {
        std::array::from_fn(|_| self.below(self.settings.size))
    }

    /// A newborn's body, somewhere in the world.
    pub fn body(&mut self) -> Body {
        self.bodies += 1;
        let (place, heading) = (self.anywhere(), self.below(TAU));
        Body { number: self.bodies, place, heading, meals: 0, energy: 1.0, digesting: 0, incubated: 0 }
    }

    /// Adds up to this many plants, as far as the ground has room.
    fn sow(&mut self, most: usize) {
        for _ in 0..self.settings.greenery(MAX_PLANTS).saturating_sub(self.plants.len()).min(most) {
            let place = self.anywhere();
            self.plants.push(place);
        }
    }

    fn grid(&self, places: impl Iterator<Item = Point>) -> Grid {
        Grid::new(self.settings.size, SIGHT, places)
    }
}

/// The systems of a world, with nothing for them to run on yet.
pub fn rules(hardware: Hardware) -> App {
    let mut app = App::new();
    let is_wild = |meadow: Res<Meadow>| !meadow.settings.is_trial;
    let life = (breed_and_die, hatch, replenish).chain().run_if(is_wild);
    app.add_plugins(NeuralPlugin::new(Update).hardware(hardware)).add_systems(
        Update,
        (sense.before(NeuralSystems::Dispatch), (steer, eat, life).chain().after(NeuralSystems::Forward)),
    );
    app
}

/// Gives such a `world` its networks and its plants. The first creatures come in the first tick.
pub fn begin(world: &mut World, settings: Settings, backend: Backend) -> neurula::Result<()> {
    let networks = [Kind::Forager.network(settings.brains)?, Kind::Hunter.network(settings.brains)?]
        .map(|network| network.config(ExecConfig::pinned(backend)).spawn_in(world));
    // How much energy a mother gives to an egg, and how far its weights mutate, evolve with the brain.
    let genes = BodyGenes::new([
        Gene::new("yolk", 1.0, 0.5..=1.5),
        Gene::new("mutation", 0.2, 0.05..=0.5).logarithmic(),
    ])?;
    for network in networks.into_iter().filter(|_| !settings.is_trial) {
        world.entity_mut(network).insert((genes.clone(), Speciation::about(6)));
    }
    let mut meadow = Meadow { settings, tick: 0, plants: Vec::new(), networks, bodies: 0, draws: 0 };
    meadow.sow(usize::MAX);
    world.insert_resource(meadow);
    Ok(())
}

fn sense(meadow: Res<Meadow>, mut creatures: Query<(&Kind, &Body, &mut Input<7>)>) {
    let [foragers, hunters] = Kind::ALL.map(|wanted| {
        let bodies = creatures.iter().filter(|(kind, ..)| **kind == wanted);
        meadow.grid(bodies.map(|(_, body, _)| body.place))
    });
    let plants = meadow.grid(meadow.plants.iter().copied());
    creatures.par_iter_mut().for_each(|(kind, body, mut input)| {
        let (sine, cosine) = body.heading.sin_cos();
        // How far ahead, how far to the side, and how near.
        let see = |places: &Grid| {
            places.nearest(body.place, SIGHT, |_| true).map_or([0.0; 3], |(_, [x, y])| {
                let distance = (x * x + y * y).sqrt();
                [
                    (x * cosine + y * sine) / distance,
                    (y * cosine - x * sine) / distance,
                    1.0 - distance / SIGHT,
                ]
            })
        };
        let ([a, b, c], [d, e, f]) =
            (see(if *kind == Kind::Forager { &plants } else { &foragers }), see(&hunters));
        input.0 = [a, b, c, d, e, f, body.energy.clamp(0.0, 2.0) - 1.0];
    });
}

fn steer(mut meadow: ResMut<Meadow>, mut creatures: Query<(&Kind, &Output<2>, &mut Body), Without<Egg>>) {
    meadow.tick += 1;
    let settings = meadow.settings;
    // Graphs learn to hunt sooner, and as many of them would wipe out their prey.
    let scarcity = if settings.brains == Brains::Growing { 1.6 } else { 1.0 } / settings.area();
    let crowds = Kind::ALL.map(|wanted| creatures.iter().filter(|(kind, ..)| **kind == wanted).count());
    for (&kind, &Output([turn, pace]), mut body) in &mut creatures {
        let Habits { speed, upkeep, crowding, .. } = kind.habits();
        body.heading = (body.heading + 0.6 * turn).rem_euclid(TAU);
        let (step, (y, x)) = (speed * (0.5 + 0.5 * pace), body.heading.sin_cos());
        body.place =
            [body.place[0] + step * x, body.place[1] + step * y].map(|along| along.rem_euclid(settings.size));
        body.energy -= upkeep + scarcity * crowding * crowds[kind as usize] as f32;
        body.digesting = body.digesting.saturating_sub(1);
    }
}

fn eat(
    mut commands: Commands,
    mut meadow: ResMut<Meadow>,
    mut creatures: Query<(Entity, &Kind, &mut Body, Has<Egg>)>,
) {
    let mut creatures = Vec::from_iter(&mut creatures);
    creatures.sort_unstable_by_key(|(_, _, body, _)| body.number);
    let prey = Vec::from_iter((0..creatures.len()).filter(|&index| *creatures[index].1 == Kind::Forager));
    // By the kind of the eater.
    let food = [
        meadow.grid(meadow.plants.iter().copied()),
        meadow.grid(prey.iter().map(|&index| creatures[index].2.place)),
    ];
    let mut eaten = [meadow.plants.len(), prey.len()].map(|count| vec![false; count]);
    for (_, kind, body, _) in creatures.iter_mut().filter(|(.., body, is_egg)| body.digesting == 0 && !is_egg)
    {
        let (food, eaten) = (&food[**kind as usize], &mut eaten[**kind as usize]);
        if let Some((index, _)) = food.nearest(body.place, REACH, |index| !eaten[index]) {
            eaten[index] = true;
            let Habits { meal, digestion, .. } = kind.habits();
            (body.meals, body.energy, body.digesting) = (body.meals + 1, body.energy + meal, digestion);
        }
    }
    let [mut grazed, caught] = eaten.map(Vec::into_iter);
    for (index, _) in prey.into_iter().zip(caught).filter(|&(_, is_caught)| is_caught) {
        match &mut creatures[index] {
            (.., body, _) if meadow.settings.is_trial => body.place = meadow.anywhere(),
            (forager, ..) => commands.entity(*forager).despawn(),
        }
    }
    meadow.plants.retain(|_| grazed.next() == Some(false));
    let sprouts = if meadow.settings.is_trial { usize::MAX } else { meadow.settings.greenery(SPROUTS) };
    meadow.sow(sprouts);
}

fn breed_and_die(
    mut commands: Commands,
    mut meadow: ResMut<Meadow>,
    mut creatures: Query<(Entity, &Kind, &Traits, &mut Body)>,
) {
    let mut due =
        Vec::from_iter(creatures.iter_mut().filter(|(.., body)| body.energy >= 2.0 || body.energy <= 0.0));
    due.sort_unstable_by_key(|(.., body)| body.number);
    for (creature, &kind, traits, mut body) in due {
        if body.energy <= 0.0 {
            commands.entity(creature).despawn();
            continue;
        }
        body.energy -= traits["yolk"];
        let child = Body { place: body.place, energy: traits["yolk"], ..meadow.body() };
        let mutation = Mutation::new(traits["mutation"]).rate(meadow.settings.mutation);
        commands.spawn((kind, child, Brain::child_of(creature).mutated(mutation), Egg));
    }
}

fn hatch(mut commands: Commands, mut eggs: Query<(Entity, &mut Body), With<Egg>>) {
    for (egg, mut body) in &mut eggs {
        body.incubated += 1;
        if body.incubated > INCUBATION {
            commands.entity(egg).remove::<Egg>();
        }
    }
}

fn replenish(mut commands: Commands, mut meadow: ResMut<Meadow>, creatures: Query<&Kind>) {
    let settings = meadow.settings;
    for kind in Kind::ALL.into_iter().filter(|&kind| kind == Kind::Forager || settings.hunters) {
        let fewest = (kind.habits().fewest * settings.area()) as usize;
        for _ in creatures.iter().filter(|&&other| other == kind).count()..fewest {
            commands.spawn((
                kind,
                meadow.body(),
                Brain::random(meadow.networks[kind as usize], meadow.key()),
            ));
        }
    }
}
