//! A genetic algorithm with truncation selection and elitism.

use neurula_tensor::{Noise, Result, ensure};

use crate::dna::Genome;

/// The share of the population that breeds.
const PARENT_SHARE: usize = 8;
/// The best members, which pass on unchanged.
const ELITES: usize = 2;

/// Ask for the members, measure them any way you like, and tell their fitness to get the next generation.
///
/// The best eighth become parents, the best two survive, and every other member is a parent plus Gaussian
/// noise. The same seed and fitnesses always give the same generations.
#[derive(Clone, Debug)]
pub struct Genetic {
    members: Vec<Genome>,
    sigma: f32,
    noise: Noise,
    generation: u64,
}

impl Genetic {
    /// Starts from `members`, which must have one layout. `sigma` is the deviation of a mutation.
    pub fn new(members: Vec<Genome>, sigma: f32, seed: u64) -> Result<Self> {
        ensure!(
            members.len() > ELITES,
            Invalid,
            "a population of {} leaves no room for children",
            members.len()
        );
        ensure!(sigma > 0.0 && sigma.is_finite(), Invalid, "sigma must be above 0, not {sigma}");
        members.iter().try_for_each(|member| member.layout().require(members[0].layout()))?;
        Ok(Self { members, sigma, noise: Noise::new(seed), generation: 0 })
    }

    /// The members of the current generation. After [`Genetic::tell`], the first is the best of the last.
    pub fn ask(&self) -> &[Genome] {
        &self.members
    }

    /// Breeds the next generation from each member's fitness. Higher is better, and NaN ranks last.
    pub fn tell(&mut self, fitness: &[f32]) -> Result<()> {
        let size = self.members.len();
        ensure!(fitness.len() == size, Invalid, "{} fitnesses were given for {size} members", fitness.len());
        let mut ranked: Vec<usize> = (0..size).filter(|&member| !fitness[member].is_nan()).collect();
        ensure!(!ranked.is_empty(), Invalid, "every fitness of generation {} is NaN", self.generation);
        ranked.sort_by(|&a, &b| fitness[b].total_cmp(&fitness[a]));
        ranked.truncate((size / PARENT_SHARE).max(ELITES));

        let generation = self.noise.fork(self.generation);
        let breed = |member: usize| {
            if member < ELITES.min(ranked.len()) {
                return self.members[ranked[member]].clone();
            }
            let noise = generation.fork(member as u64);
            let mut child =
                self.members[ranked[(noise.bits(u64::MAX) % ranked.len() as u64) as usize]].clone();
            (0..).zip(child.values_mut()).for_each(|(gene, value)| *value += self.sigma * noise.normal(gene));
            child
        };
        self.members = (0..size).map(breed).collect();
        self.generation += 1;
        Ok(())
    }
}
