//! Crossing and mutating genomes that belong to no agent.
//!
//! Each call has the child born in an executor of its own on the CPU, so the rules are those of any birth.

use neurula_runtime::{
    Crossover, Descent, Devices, Executor, GenomeSource, Mutation, Newborn, Plan, check_mutation,
};
use neurula_tensor::{Backend, Result, Source, Tuning};

use super::genome::Genome;
use crate::network::blueprint::Blueprint;

impl Blueprint {
    /// A genome crossed from two of this network's, as by [`Brain::crossed`](crate::Brain::crossed). The `key` fixes the choices.
    pub fn cross(&self, mother: &Genome, father: &Genome, crossover: Crossover, key: u64) -> Result<Genome> {
        self.child([mother, father], Some(crossover), &[], key)
    }

    /// A genome of this network, mutated as by [`Brain::mutated`](crate::Brain::mutated). The `key` fixes the noise.
    pub fn mutate(&self, genome: &Genome, mutation: impl Into<Mutation>, key: u64) -> Result<Genome> {
        self.child([genome; 2], None, &[mutation.into()], key)
    }

    fn child(
        &self,
        parents: [&Genome; 2],
        crossover: Option<Crossover>,
        mutations: &[Mutation],
        key: u64,
    ) -> Result<Genome> {
        let (layout, ids) = (self.layout(), vec![0; self.lowered.layers.len()]);
        let plan = Plan::new(&self.lowered, ids, |_| (Backend::Cpu, Tuning::default()));
        mutations.iter().try_for_each(|mutation| check_mutation(mutation, &plan))?;
        for parent in parents {
            parent.layout().require(&layout)?;
            plan.whole().require_wirings(parent.values())?;
        }
        let mut executor = Executor::shared(&Devices::default().without_gpu(), plan, 0)?;
        let parents = parents
            .map(|parent| Newborn { genome: GenomeSource::Given(parent.values()), ..Newborn::default() });
        let parents = executor.add_agents(Source::Own, &parents)?;
        let genome = GenomeSource::Parents([parents[0], parents[1]], crossover);
        let child = Newborn { descent: Descent::new(key, 0, &[]), genome, mutations, ..Newborn::default() };
        let (slots, mut values) = (executor.add_agents(Source::Own, &[child])?, vec![0.0; layout.len()]);
        executor.pool_mut(Source::Own).read_genomes(&slots, &mut values)?;
        Genome::new(layout, values)
    }
}
