//! A population as plain lists, with every gene bred by scalar arithmetic.

use neurula::{Noise, prelude::*};
use neurula_systems::BlueprintInternals;

pub const SCALE: f32 = 0.05;
pub const RATE: f32 = 0.5;

#[derive(Clone, Debug, Default)]
pub struct Creature {
    pub id: u64,
    pub parents: Vec<u64>,
    pub generation: u32,
    pub birth_tick: u64,
    pub genome: Vec<f32>,
    /// All its inputs since its birth or its last reset.
    pub history: Vec<f32>,
}

pub struct Plain {
    pub network: Blueprint,
    pub rows: Vec<Option<Creature>>,
    pub tick: u64,
    /// Births, deaths, refused births and faults.
    pub totals: [u64; 4],
}

/// A child's row, its mother's and its father's.
pub type Rows = (usize, usize, Option<usize>);

impl Plain {
    /// The network must have seed 0.
    pub fn of(agents: &mut Agents) -> Self {
        let lineages = agents.lineages().unwrap();
        let founder = |(row, lineage): (usize, Option<Lineage>)| {
            let id = lineage?.id();
            Some(Creature {
                id,
                genome: agents.genomes(&[row]).unwrap().row(0).to_vec(),
                ..Creature::default()
            })
        };
        let rows = lineages.into_iter().enumerate().map(founder).collect();
        Self { network: agents.blueprint().clone(), rows, tick: 0, totals: [0; 4] }
    }

    pub fn breed(&mut self, fates: &[Fate], crossover: Crossover) -> Vec<Rows> {
        let old = self.rows.clone();
        let is_alive = |row: usize| old.get(row).is_some_and(Option::is_some);
        let (litters, faults): (Vec<usize>, Vec<usize>) = (0..old.len())
            .filter(|&row| is_alive(row) && fates[row].children > 0)
            .partition(|&row| fates[row].mate.is_none_or(is_alive));
        self.totals[3] += faults.len() as u64;
        for (row, creature) in self.rows.iter_mut().enumerate() {
            self.totals[1] += u64::from(creature.take_if(|_| fates[row].dies).is_some());
            creature.iter_mut().filter(|_| fates[row].resets).for_each(|creature| creature.history.clear());
        }
        // The births that need the genome in a row.
        let claims = |row: usize| -> usize {
            let needing = litters.iter().filter(|&&mother| mother == row || fates[mother].mate == Some(row));
            needing.map(|&mother| usize::from(fates[mother].children)).sum()
        };
        let mut free =
            Vec::from_iter((0..old.len()).rev().filter(|&row| self.rows[row].is_none() && claims(row) == 0));
        let mut children = Vec::new();
        for &mother in &litters {
            for sibling in 0..fates[mother].children {
                let is_heir = fates[mother].dies && claims(mother) == 1;
                let Some(row) = is_heir.then_some(mother).or_else(|| free.pop()) else {
                    self.totals[2] += 1;
                    continue;
                };
                let parents = [Some(mother), fates[mother].mate].into_iter().flatten();
                let parents = Vec::from_iter(parents.map(|parent| old[parent].as_ref().unwrap()));
                self.rows[row] = Some(self.child(&parents, sibling.into(), crossover));
                children.push((row, mother, fates[mother].mate));
            }
        }
        self.totals[0] += children.len() as u64;
        self.tick += 1;
        children
    }

    fn child(&self, parents: &[&Creature], sibling: u64, crossover: Crossover) -> Creature {
        let species = Noise::new(self.network.layout().hash()).fork(0);
        let id =
            parents.iter().fold(species.fork(self.tick), |noise, parent| noise.fork(parent.id)).bits(sibling);
        let (noise, mut genome) = (Noise::new(id).fork(self.tick), parents[0].genome.clone());
        let (choices, length) = (noise.fork(0), genome.len() as u64);
        for (index, parameter) in
            self.network.parameters().iter().enumerate().filter(|(_, own)| own.is_learned())
        {
            let ([rows, columns], layer) = (parameter.matrix(), self.network.lowered().holders[index] as u64);
            for (at, gene) in parameter.genes.clone().enumerate() {
                let counter = ((2 * index as u64) << 32) + (at % columns * rows + at / columns) as u64;
                let (bits, mother, father) =
                    (noise.bits(counter + (1 << 32)), genome[gene], parents[parents.len() - 1].genome[gene]);
                genome[gene] = match crossover {
                    Crossover::Uniform => [mother, father][(bits >> 32) as usize & 1],
                    Crossover::Point => {
                        [mother, father][usize::from(gene as u64 > choices.bits(0) % (length - 1))]
                    }
                    Crossover::PerLayer => [father, mother][choices.bits(layer) as usize & 1],
                    _ => mother + choices.uniform(0) * (father - mother),
                };
                if unit(bits as u32) < f64::from(RATE) {
                    genome[gene] += SCALE * normal(noise, counter) as f32;
                }
            }
        }
        Creature {
            id,
            parents: parents.iter().map(|parent| parent.id).collect(),
            generation: 1 + parents.iter().map(|parent| parent.generation).max().unwrap(),
            birth_tick: self.tick,
            genome,
            history: Vec::new(),
        }
    }
}

fn unit(word: u32) -> f64 {
    f64::from(word >> 8) / 2f64.powi(24)
}

/// Genes that are sixteen apart have the two normal numbers of one Box-Muller pair.
fn normal(noise: Noise, counter: u64) -> f64 {
    let bits = noise.bits(counter & !16);
    let (sine, cosine) = (std::f64::consts::TAU * unit((bits >> 32) as u32)).sin_cos();
    (-2.0 * (1.0 - unit(bits as u32)).ln()).sqrt() * if counter & 16 == 0 { cosine } else { sine }
}
