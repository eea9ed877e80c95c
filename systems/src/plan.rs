//! The plan system: from a network's layers to programs, whenever they change.

use std::{ops::Range, sync::Arc};

use bevy_ecs::{change_detection::Tick, prelude::*};
use neurula_layers::{Backend, Kind, Lowered};
use neurula_tensor::{Context, Error, InputKind, Noise, Place, Program, Result, Tensor, Tuning, ensure};

use crate::{
    Blueprint, Faults, Hardware, Network, Placement,
    agent::Roll,
    batches::MOST_STEPS,
    cohort::Cohort,
    dna::Layout,
    runtime::{Engine, Runtime},
    tree,
};

/// Neighbouring operations that run in the same place and the same way.
pub struct Segment {
    pub program: Arc<Program>,
    pub backend: Backend,
    pub tuning: Tuning,
    /// The first layer here, for errors.
    pub layer: String,
}

impl Segment {
    /// Whether work on the host for this segment may use other threads.
    pub fn allows_threads(&self) -> bool {
        self.tuning.multi_core || self.backend != Backend::Cpu
    }
}

pub struct Plan {
    pub segments: Vec<Segment>,
    /// The layers' weights, indexed like the parameters.
    pub tensors: Vec<Tensor>,
    pub layout: Arc<Layout>,
    /// Follows from the layout and the network's seed, and goes into the ids of children.
    pub species: Noise,
    /// Each layer's name, and the parameters that it and those nested in it hold.
    pub layers: Vec<(String, Range<usize>)>,
    /// The layer that holds each parameter, by its index there and in `entities`.
    pub holders: Vec<usize>,
    entities: Vec<Entity>,
    pub input: InputKind,
    pub vocabulary: usize,
    pub outputs: usize,
    /// The most steps that an agent may take.
    pub context: Option<usize>,
    pub uses_positions: bool,
}

impl Plan {
    fn new(
        world: &World,
        network: Entity,
        entities: &[Entity],
        Lowered { graph, output, tensors, owners, holders, layers, .. }: Lowered,
    ) -> Self {
        let place = |owner: usize| {
            let placement = world.get::<Placement>(entities[owner]).expect("every layer was placed");
            // The GPU ignores tuning, so a difference in it must not split a submission.
            let tuning =
                if placement.backend == Backend::Cpu { placement.tuning() } else { Tuning::default() };
            (placement.backend, tuning)
        };
        let segment = |owner: usize, nodes| {
            let (program, (backend, tuning)) =
                (Arc::new(Program::compile(&graph, output, nodes)), place(owner));
            Segment { program, backend, tuning, layer: layers[owner].0.clone() }
        };
        let (mut segments, mut start) = (Vec::new(), 1);
        for run in owners[1..].chunk_by(|&a, &b| place(a) == place(b)) {
            segments.push(segment(run[0], start..start + run.len()));
            start += run.len();
        }
        if segments.is_empty() {
            segments.push(segment(0, 1..1));
        }
        let counts_steps = segments.iter().any(|segment| segment.program.counts_steps());
        let layout = Arc::new(Layout::of(&graph));
        Self {
            species: Noise::new(layout.hash()).fork(world.get(network).map_or(0, Network::seed)),
            uses_positions: segments.iter().any(|segment| segment.program.uses_positions()),
            segments,
            tensors,
            layout,
            layers,
            holders,
            entities: entities.to_vec(),
            input: graph.input(),
            vocabulary: graph.vocabulary().unwrap_or(0),
            outputs: output.width(),
            context: graph.context().or(counts_steps.then_some(MOST_STEPS)),
        }
    }

    /// Fails if an agent that has taken `position` steps may not take `steps` more.
    pub fn require_context(&self, position: u32, steps: usize) -> Result<()> {
        let (end, context) = (position as usize + steps, self.context.unwrap_or(usize::MAX));
        ensure!(
            end <= context,
            Invalid,
            "a sequence of {end} steps is over the network's {context} positions"
        );
        Ok(())
    }

    /// Any of the programs, for what they all say about the whole network.
    pub fn whole(&self) -> &Program {
        &self.segments[0].program
    }

    /// Fails unless the genomes and state of `old`'s agents mean the same here.
    fn require_shapes_of(&self, old: &Self) -> Result<()> {
        const ADVICE: &str =
            "tensors cannot change shape or place while agents live; undo the edit or despawn them";
        let (before, after) = (&old.whole().parameters, &self.whole().parameters);
        for (index, (was, is)) in before.iter().zip(after).enumerate() {
            let holder = |plan: &Self| plan.entities[plan.holders[index]];
            ensure!(
                was.shape == is.shape && (was.name == is.name || holder(old) == holder(self)),
                Invalid,
                "`{}` {:?} became `{}` {:?}, but {ADVICE}",
                was.name,
                was.shape,
                is.name,
                is.shape
            );
        }
        ensure!(
            before.len() == after.len(),
            Invalid,
            "{} tensors became {}, but {ADVICE}",
            before.len(),
            after.len()
        );
        ensure!(
            old.whole().states == self.whole().states,
            Invalid,
            "the agents' state has changed, but {ADVICE}"
        );
        Ok(())
    }
}

pub fn plan(world: &mut World) -> bevy_ecs::error::Result {
    replan_changed(world)?;
    Runtime::scope(world, |world, runtime| {
        for engine in runtime.engines.iter_mut().flatten() {
            for error in engine.loss.take().into_iter().chain(engine.halted.clone()) {
                Faults::report(world, engine.network, error);
            }
        }
    })?;
    Ok(())
}

pub fn replan_changed(world: &mut World) -> Result<()> {
    Runtime::scope(world, |world, Runtime { engines, hardware, .. }| {
        for (index, engine) in (0..).zip(engines) {
            if let Some(engine) = engine {
                replan_if_changed(world, index, engine, hardware);
            }
        }
    })
}

fn replan_if_changed(world: &mut World, index: u32, engine: &mut Engine, hardware: &Hardware) {
    // Memory may have been freed since, and an edit that was refused because of the agents is fine once they have died.
    let may_pass = engine.halted.as_ref().is_some_and(|error| {
        matches!(error.cause(), Error::Memory(_) | Error::Device(_)) || has_only_dead(world, index, engine)
    });
    if !may_pass && !has_changed(world, engine) {
        if let Some((_, seen)) = &mut engine.seen {
            *seen = world.increment_change_tick();
        }
        return;
    }
    let (mut layers, mut placed) = (Vec::new(), true);
    tree::walk(world, engine.network, (), &mut |layer, ()| {
        layers.push(layer);
        placed &= world.get::<Placement>(layer).is_some();
    });
    // A layer that was added after this tick's dispatch waits for the next.
    if !placed {
        return;
    }
    let replanned = replan(world, index, engine, &layers, hardware);
    engine.halted = replanned.inspect_err(|error| engine.note_failure(error)).err();
    engine.seen = Some((layers, world.increment_change_tick()));
}

fn has_only_dead(world: &World, index: u32, engine: &Engine) -> bool {
    let dying = world.resource::<Roll>().deaths.iter().filter(|(_, seat)| seat.engine == index).count();
    dying > 0 && dying == engine.rows.in_use()
}

fn has_changed(world: &World, engine: &Engine) -> bool {
    let Some((layers, seen)) = &engine.seen else { return true };
    let is_new =
        |tick: Option<Tick>| tick.is_some_and(|tick| tick.is_newer_than(*seen, world.read_change_tick()));
    let (mut expected, mut changed) = (layers.iter(), false);
    tree::walk(world, engine.network, (), &mut |layer, ()| {
        let entity = world.entity(layer);
        changed |= expected.next() != Some(&layer)
            || is_new(Kind::weights(entity).map(|(_, tick)| tick))
            || is_new(entity.get_change_ticks::<Placement>().map(|ticks| ticks.changed))
            || is_new(entity.get_change_ticks::<neurula_layers::LayerOf>().map(|ticks| ticks.changed))
            || is_new(entity.get_change_ticks::<Name>().map(|ticks| ticks.changed));
    });
    changed || expected.next().is_some()
}

/// On failure, the agents' genomes and state stay where they were.
fn replan(
    world: &mut World,
    index: u32,
    engine: &mut Engine,
    layers: &[Entity],
    hardware: &Hardware,
) -> Result<()> {
    let blueprint = Blueprint::read(world, engine.network)?;
    let plan = Plan::new(world, engine.network, layers, blueprint.lowered.clone());
    for segment in &plan.segments {
        hardware.device(segment.backend).at(|| Place::Layer(segment.layer.clone()))?;
    }
    let fits = engine.plan.as_ref().map_or(Ok(()), |old| plan.require_shapes_of(old));
    // The dead may yet be parents, so they go early only if they stand in the way.
    if fits.is_err() && has_only_dead(world, index, engine) {
        let deaths = &mut world.resource_mut::<Roll>().into_inner().deaths;
        deaths.extract_if(.., |(_, seat)| seat.engine == index).for_each(|(_, seat)| engine.vacate(seat));
    }
    if engine.rows.in_use() == 0 {
        engine.cohorts.iter_mut().for_each(|cohort| *cohort = Cohort::new(cohort.source));
        engine.rows = Default::default();
    } else {
        fits?;
        let [shared, own, perturbed] =
            engine.cohorts.each_mut().map(|cohort| cohort.prepare(&plan, hardware));
        for (cohort, stages) in engine.cohorts.iter_mut().zip([shared?, own?, perturbed?]) {
            cohort.adopt(stages);
        }
    }
    tree::write_back(world, engine.network, blueprint.layers());
    let plan = engine.plan.insert(plan);
    engine.cohorts.iter_mut().try_for_each(|cohort| cohort.update_weights(plan, hardware))
}
