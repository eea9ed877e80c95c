//! Agents that think on some ticks only, and outputs that come a tick late.

use neurula::{Seat, bevy_ecs::prelude::*, prelude::*};

use crate::support::*;

#[test]
fn agents_take_turns_to_think_and_keep_their_state_in_between() {
    for backend in backends() {
        let mut simulation = Simulation::new();
        let network = simulation.network(stateful(), backend);
        let agents: Vec<_> = (0..6).map(|key| simulation.agent(Brain::random(network, key))).collect();
        simulation.world.insert_batch(agents.iter().map(|&agent| (agent, ThinkEvery(3))));
        let mut lives = vec![(Vec::new(), Vec::new()); 6];
        for tick in 0..9 {
            let (input, before) =
                (random(tick, 6), agents.iter().map(|&agent| simulation.output(agent)).collect::<Vec<_>>());
            simulation.feed(&agents, &input, &mut []);
            let thinkers: Vec<_> =
                (0..6).filter(|&agent| simulation.output(agents[agent]) != before[agent]).collect();
            assert_eq!(thinkers.len(), 2);
            for agent in thinkers {
                lives[agent].0.extend(&input);
                lives[agent].1.extend(simulation.output(agents[agent]));
            }
        }
        for (&agent, (inputs, outputs)) in agents.iter().zip(lives) {
            assert_eq!(outputs.len(), 3 * 3);
            simulation.assert_matches(agent, &inputs, &outputs);
        }
        simulation.world.entity_mut(agents[0]).insert(ThinkEvery(0));
        assert_mentions(&simulation.try_tick()[0].1, &["ThinkEvery(0)"]);
    }
}

#[test]
fn late_outputs_come_exactly_one_tick_late_even_across_a_change_of_backend() {
    let input = random(1, 6 * 6);
    for backend in backends() {
        let mut simulation = Simulation::new();
        let network = simulation.network(stateful(), backend);
        simulation.world.entity_mut(network).insert(OneTickLate::default());
        let agents = [Brain::shared(network), Brain::random(network, 1)].map(|brain| simulation.agent(brain));
        let mut histories = [Vec::new(), Vec::new()];
        for (tick, input) in input.chunks(6).enumerate() {
            if tick == 3 {
                simulation.world.entity_mut(network).insert(ExecConfig::pinned(Backend::Cpu));
            }
            simulation.feed(&agents, input, &mut histories);
            assert_eq!(histories[0].len(), 3 * tick);
        }
        // What is owed still comes once the network is punctual again.
        simulation.world.entity_mut(network).remove::<OneTickLate>();
        simulation.feed(&agents, &[], &mut histories);
        agents
            .iter()
            .zip(&histories)
            .for_each(|(&agent, history)| simulation.assert_matches(agent, &input, history));
    }
}

#[test]
fn a_late_output_never_reaches_the_next_owner_of_a_slot_or_an_entity() {
    for backend in backends() {
        let mut simulation = Simulation::new();
        let network = simulation.network(stateful(), backend);
        simulation.world.entity_mut(network).insert(OneTickLate::default());
        let [dying, reborn] = [1, 2].map(|key| simulation.agent(Brain::random(network, key)));
        simulation.feed(&[dying, reborn], &[f32::NAN; 6], &mut []);
        let row = |simulation: &Simulation, agent: Entity| simulation.world.get::<Seat>(agent).unwrap().row();
        let rows = [dying, reborn].map(|agent| row(&simulation, agent));
        simulation.world.despawn(dying);
        simulation.world.entity_mut(reborn).insert(Brain::random(network, 3));
        simulation.feed(&[reborn], &[], &mut []);
        let heir = simulation.agent(Brain::random(network, 4));
        simulation.feed(&[heir, reborn], &[0.5; 6], &mut []);
        assert!(rows.contains(&row(&simulation, heir)));
        assert_eq!([simulation.output(heir), simulation.output(reborn)], [[0.0; 0]; 2]);
        simulation.tick();
        simulation.assert_matches(heir, &[0.5; 6], &simulation.output(heir));
    }
}

#[test]
fn an_agent_with_the_wrong_output_does_not_advance() {
    let mut simulation = Simulation::new();
    let network = simulation.network(stateful(), Backend::Cpu);
    let (agent, input) = (simulation.agent(Brain::random(network, 1)), random(2, 6));
    simulation.give(agent, &input);
    simulation.world.entity_mut(agent).insert(Output([0.0; 9]));
    assert_eq!(simulation.try_tick().len(), 1);
    simulation.world.entity_mut(agent).remove::<Output<9>>();
    simulation.tick();
    simulation.assert_matches(agent, &input, &simulation.output(agent));
}
