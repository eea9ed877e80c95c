//! Agents whose weights change in their lives.

use neurula::{
    Snapshot,
    evolution::{Budget, Experiment, TMaze},
    ndarray::array,
    prelude::*,
    reset_state,
};

use crate::support::*;

/// One weight of 0.5, with η = 0.5, A = 0.25, B = 0.125, C = -0.5 and D = 1.
fn one_weight(backend: Backend) -> Blueprint {
    let layer = Plastic::new(1).bias(false).activation(Activation::Identity);
    let network = Network::builder(1).layer(layer).config(ExecConfig::pinned(backend)).build().unwrap();
    let genome = Genome::new(network.layout(), vec![0.5, 0.5, 0.25, 0.125, -0.5, 1.0]).unwrap();
    network.with_genome(&genome).unwrap()
}

#[test]
fn a_weight_follows_its_rule_up_to_the_limit() {
    for backend in backends() {
        // With an input of 2, each step adds 0.625.
        let outputs = Model::new(one_weight(backend))
            .forward(neurula::ndarray::Array3::from_elem((1, 6, 1), 2.0).view());
        assert_eq!(outputs.unwrap().as_slice().unwrap(), [1.0, 2.25, 3.5, 4.75, 6.0, 6.0]);
    }
}

#[test]
fn a_closed_gate_stops_all_learning() {
    for backend in backends() {
        let layer = Plastic::new(2).activation(Relu).bias(false).gate(1);
        let network = Network::builder(2).layer(layer).config(ExecConfig::pinned(backend)).build().unwrap();
        let mut genome = network.genome();
        genome.tensor_mut("0.innate").unwrap().copy_from_slice(&[1.0, 0.0, 0.0, 1.0]);
        let mut agents = Agents::new(network, 2).unwrap();
        agents
            .set_genomes(&[0, 1], neurula::ndarray::aview1(genome.values()).broadcast((2, 24)).unwrap())
            .unwrap();
        agents.step(array![[1.0, -1.0], [1.0, 1.0]].view()).unwrap();
        let learned = agents.learned(&[0, 1]).unwrap();
        assert!(
            learned.row(0).to_vec() == genome.values()
                && learned.row(1).to_vec()[..4] != genome.values()[..4]
        );
        // The second input alone reaches the weight that is in the second column.
        assert_eq!(
            agents.step(array![[0.0, 1.0], [0.0, 1.0]].view()).unwrap()[[1, 0]],
            learned[[1, 1]].max(0.0)
        );
    }
}

#[test]
fn what_was_learned_is_state_and_is_inherited_only_on_request() {
    for backend in backends() {
        let mut simulation = Simulation::new();
        let network = one_weight(backend).spawn_in(&mut simulation.world);
        let mother = simulation.agent(Brain::from_template(network));
        simulation.feed(&[mother], &[2.0, 2.0], &mut []);
        let learned = dna::learned(&mut simulation.world, mother).unwrap();
        assert_eq!((learned.values()[0], simulation.genome(mother)[0]), (1.75, 0.5));

        let (mut bytes, mut restored) = (Vec::new(), Simulation::new());
        Snapshot::write(&mut simulation.world, &mut bytes, &()).unwrap();
        let copy = Snapshot::from_bytes(bytes).unwrap().restore::<()>(&mut restored.world).unwrap().entities
            [&mother];
        restored.feed(&[copy], &[2.0], &mut []);
        assert_eq!(restored.output(copy), [3.5]);

        let [child, heir] = [Brain::child_of(mother), Brain::from_genome(network, learned)]
            .map(|brain| simulation.agent(brain));
        reset_state(simulation.world.entity_mut(mother));
        simulation.feed(&[mother, child, heir], &[2.0], &mut []);
        assert_eq!([mother, child, heir].map(|agent| simulation.output(agent)[0]), [1.0, 1.0, 3.5]);
    }
}

#[test]
fn quantising_a_network_leaves_its_plastic_layer_as_it_is() {
    let network = Network::builder(31).layer(Plastic::new(32)).layer(Linear::new(2)).build().unwrap();
    let (before, after) = (network.genome(), network.convert(DType::Q8_0).unwrap().genome());
    assert!(before.tensor("0.innate") == after.tensor("0.innate") && before != after);
}

#[test]
fn a_gate_or_a_limit_that_cannot_work_is_refused() {
    let refusal = |layer: Plastic| Network::builder(2).layer(layer).build().unwrap_err();
    assert_mentions(refusal(Plastic::new(2).gate(2)), &["gate", "only 2"]);
    assert_mentions(refusal(Plastic::new(2).limit(f32::NAN)), &["limit", "NaN"]);
}

/// Chance earns 12, and the best policy 22.5.
#[test]
fn only_the_plastic_network_learns_the_maze() {
    let score = |first: neurula::layers::Block| {
        let network = Network::builder(5).layer(first).layer(Linear::new(1)).build().unwrap();
        Experiment::new(network, &TMaze)
            .budget(Budget::new(30))
            .seed(1)
            .run(tempfile::tempdir().unwrap())
            .unwrap()
            .score
    };
    let [plastic, fixed] =
        [Plastic::new(8).gate(0).into(), Linear::new(8).activation(Tanh).into()].map(score);
    assert!(plastic > 18.0 && fixed < 13.0, "{plastic} {fixed}");
}
