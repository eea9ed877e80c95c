//! The rules of the world. Nothing here scores anyone: creatures eat, lay an egg when they are fat, and die.

use std::f32::consts::TAU;

use neurula::{
    BodyGenes, Egg, FamilyTree, Gene, Noise, NoiseRng, Speciation, Traits,
    bevy_app::prelude::*,
    bevy_ecs::prelude::*,
    prelude::*,
    rand::RngExt,
    wiring::{NodeActivation, Rewiring},
};

/// The side of the world, whose edges wrap round.
pub const SIZE: f32 = 120.0;
const SIGHT: f32 = 16.0;
const REACH: f32 = 1.0;
/// The ticks for which an egg lies still. It can be eaten meanwhile.
const INCUBATION: u64 = 10;
const MAX_PLANTS: usize = 300;

pub type Point = [f32; 2];

#[derive(Component, Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Eats plants.
    Forager,
    /// Eats foragers.
    Hunter,
}

#[derive(Clone, Copy, PartialEq, Eq)]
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
    fewest: usize,
}

impl Kind {
    pub const ALL: [Self; 2] = [Self::Forager, Self::Hunter];

    fn habits(self) -> Habits {
        match self {
            Self::Forager => {
                Habits { speed: 0.6, meal: 0.3, upkeep: 0.005, crowding: 0.0, digestion: 0, fewest: 80 }
            }
            Self::Hunter => {
                Habits { speed: 0.9, meal: 0.5, upkeep: 0.0, crowding: 0.0003, digestion: 25, fewest: 15 }
            }
        }
    }

    /// Both sense the nearest food, the nearest hunter and their own energy, and choose a turn and a speed.
    fn network(self, brains: Brains) -> neurula::Result<Blueprint> {
        let network = Network::builder(7).config(ExecConfig::pinned(Backend::Cpu));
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

#[derive(Component, Clone, Copy)]
#[require(Input<7>, Output<2>)]
pub struct Body {
    pub place: Point,
    pub heading: f32,
    pub meals: u32,
    pub energy: f32,
    digesting: u32,
}

/// On an egg: the ticks that it has lain.
#[derive(Component)]
struct Incubation(u64);

#[derive(Resource)]
pub struct Meadow {
    pub plants: Vec<Point>,
    /// Indexed by [`Kind`].
    pub networks: [Entity; 2],
    /// In a trial nobody is born or dies, and whatever is eaten comes back elsewhere.
    is_trial: bool,
    /// A factor on the cost of crowding. Graphs learn to hunt sooner, and as many of them would wipe out their prey.
    scarcity: f32,
    rng: NoiseRng,
}

impl Meadow {
    pub fn key(&mut self) -> u64 {
        self.rng.random()
    }

    fn anywhere(&mut self) -> Point {
        std::array::from_fn(|_| self.rng.random_range(0.0..SIZE))
    }

    /// A newborn's body, somewhere in the world.
    pub fn body(&mut self) -> Body {
        let heading = self.rng.random_range(0.0..TAU);
        Body { place: self.anywhere(), heading, meals: 0, energy: 1.0, digesting: 0 }
    }
}

pub fn world(seed: u64, brains: Brains, is_trial: bool) -> neurula::Result<App> {
    let mut app = App::new();
    app.add_plugins(NeuralPlugin::new(Update));
    app.add_systems(
        Update,
        (sense.before(NeuralSystems::Dispatch), (steer, eat).chain().after(NeuralSystems::Forward)),
    );
    if !is_trial {
        app.add_systems(Update, (breed_and_die, hatch, replenish).chain().after(eat));
    }
    let networks = [Kind::Forager.network(brains)?, Kind::Hunter.network(brains)?]
        .map(|network| network.spawn_in(app.world_mut()));
    // How much energy a mother gives to an egg, and how far its weights mutate, evolve with the brain.
    let genes = BodyGenes::new([
        Gene::new("yolk", 1.0, 0.5..=1.5),
        Gene::new("mutation", 0.2, 0.05..=0.5).logarithmic(),
    ])?;
    for network in networks.into_iter().filter(|_| !is_trial) {
        app.world_mut().entity_mut(network).insert((
            genes.clone(),
            Speciation::about(6),
            FamilyTree::default(),
        ));
    }
    let scarcity = if brains == Brains::Growing { 1.6 } else { 1.0 };
    let mut meadow = Meadow { plants: Vec::new(), networks, is_trial, scarcity, rng: Noise::new(seed).rng() };
    meadow.plants = (0..MAX_PLANTS).map(|_| meadow.anywhere()).collect();
    app.insert_resource(meadow);
    Ok(app)
}

/// The index of the nearest of `places` in sight, and the shortest way there.
fn nearest(from: Point, places: &[Point]) -> Option<(usize, Point)> {
    let wrap = |gap: f32| if gap.abs() > SIZE / 2.0 { gap - SIZE.copysign(gap) } else { gap };
    let ways = places.iter().map(|place| [wrap(place[0] - from[0]), wrap(place[1] - from[1])]);
    let square = |[x, y]: Point| x * x + y * y;
    let seen = ways.enumerate().filter(|&(_, way)| square(way) > 0.0 && square(way) < SIGHT * SIGHT);
    seen.min_by(|a, b| square(a.1).total_cmp(&square(b.1)))
}

fn sense(meadow: Res<Meadow>, mut creatures: Query<(&Kind, &Body, &mut Input<7>)>) {
    let [foragers, hunters] = Kind::ALL.map(|wanted| {
        creatures
            .iter()
            .filter(|(kind, ..)| **kind == wanted)
            .map(|(_, body, _)| body.place)
            .collect::<Vec<_>>()
    });
    creatures.par_iter_mut().for_each(|(kind, body, mut input)| {
        // How far ahead, how far to the left, and how near.
        let see = |places| {
            nearest(body.place, places).map_or([0.0; 3], |(_, [x, y])| {
                let (left, ahead) = (y.atan2(x) - body.heading).sin_cos();
                [ahead, left, 1.0 - x.hypot(y) / SIGHT]
            })
        };
        let ([a, b, c], [d, e, f]) =
            (see(if *kind == Kind::Forager { &meadow.plants } else { &foragers }), see(&hunters));
        input.0 = [a, b, c, d, e, f, body.energy.clamp(0.0, 2.0) - 1.0];
    });
}

fn steer(meadow: Res<Meadow>, mut creatures: Query<(&Kind, &Output<2>, &mut Body), Without<Egg>>) {
    let crowds = Kind::ALL.map(|wanted| creatures.iter().filter(|(kind, ..)| **kind == wanted).count());
    for (&kind, &Output([turn, pace]), mut body) in &mut creatures {
        let Habits { speed, upkeep, crowding, .. } = kind.habits();
        body.heading += 0.6 * turn;
        let (step, (y, x)) = (speed * (0.5 + 0.5 * pace), body.heading.sin_cos());
        body.place = [body.place[0] + step * x, body.place[1] + step * y].map(|along| along.rem_euclid(SIZE));
        body.energy -= upkeep + meadow.scarcity * crowding * crowds[kind as usize] as f32;
        body.digesting = body.digesting.saturating_sub(1);
    }
}

fn eat(
    mut commands: Commands,
    mut meadow: ResMut<Meadow>,
    mut creatures: Query<(Entity, &Kind, &mut Body)>,
    eggs: Query<(), With<Egg>>,
) {
    let foragers = creatures.iter().filter(|(_, kind, _)| **kind == Kind::Forager);
    let (mut prey, mut places): (Vec<_>, Vec<_>) =
        foragers.map(|(forager, _, body)| (forager, body.place)).unzip();
    let mut caught = Vec::new();
    for (_, &kind, mut body) in
        creatures.iter_mut().filter(|(creature, _, body)| body.digesting == 0 && !eggs.contains(*creature))
    {
        let food = if kind == Kind::Forager { &mut meadow.plants } else { &mut places };
        if let Some((index, _)) = nearest(body.place, food).filter(|(_, [x, y])| x.hypot(*y) < REACH) {
            food.swap_remove(index);
            caught.extend((kind == Kind::Hunter).then(|| prey.swap_remove(index)));
            let Habits { meal, digestion, .. } = kind.habits();
            (body.meals, body.energy, body.digesting) = (body.meals + 1, body.energy + meal, digestion);
        }
    }
    for forager in caught {
        match creatures.get_mut(forager) {
            Ok((.., mut body)) if meadow.is_trial => body.place = meadow.anywhere(),
            _ => commands.entity(forager).despawn(),
        }
    }
    for _ in 0..(MAX_PLANTS - meadow.plants.len()).min(if meadow.is_trial { MAX_PLANTS } else { 5 }) {
        let place = meadow.anywhere();
        meadow.plants.push(place);
    }
}

fn breed_and_die(
    mut commands: Commands,
    mut meadow: ResMut<Meadow>,
    mut creatures: Query<(Entity, &Kind, &Traits, &mut Body)>,
) {
    for (creature, &kind, traits, mut body) in &mut creatures {
        if body.energy >= 2.0 {
            body.energy -= traits["yolk"];
            let child = Body { place: body.place, energy: traits["yolk"], ..meadow.body() };
            let brain = Brain::child_of(creature).mutated(Mutation::new(traits["mutation"]).rate(0.3));
            commands.spawn((kind, child, brain, Egg, Incubation(0)));
        } else if body.energy <= 0.0 {
            commands.entity(creature).despawn();
        }
    }
}

fn hatch(mut commands: Commands, mut eggs: Query<(Entity, &mut Incubation)>) {
    for (egg, mut incubation) in &mut eggs {
        incubation.0 += 1;
        if incubation.0 > INCUBATION {
            commands.entity(egg).remove::<(Egg, Incubation)>();
        }
    }
}

fn replenish(mut commands: Commands, mut meadow: ResMut<Meadow>, creatures: Query<&Kind>) {
    for kind in Kind::ALL {
        for _ in creatures.iter().filter(|&&other| other == kind).count()..kind.habits().fewest {
            commands.spawn((
                kind,
                meadow.body(),
                Brain::random(meadow.networks[kind as usize], meadow.key()),
            ));
        }
    }
}
