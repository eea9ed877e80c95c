//! Wirings and plastic weights, and the births of wirings.

use std::sync::Arc;

use neurula_tensor::{
    Activation, Aggregation, Birth, DType, GraphInternals, Inheritance, Init, InputKind, Mix, NodeActivation,
    Noise, Plasticity, Rewiring, Source, Tensor, Tuning, Wiring, WiringInternals, WiringRules, adaptive,
    reference,
};

use crate::case::*;

fn plastic(inputs: usize, outputs: usize, dtype: DType, has_bias: bool, gate: Option<usize>) -> Case {
    let case = Case::new(InputKind::Features(inputs), dtype, |b, x| {
        let columns = inputs + usize::from(has_bias);
        let parameters =
            [b.parameter(&[outputs, columns]), b.parameter(&[outputs, Plasticity::TERMS, columns])];
        adaptive::plastic(
            &mut b.graph,
            x,
            parameters,
            Plasticity { activation: Activation::Sigmoid, has_bias, gate, limit: 1.25 },
        )
    });
    Case { spread: 0.5, ..case }
}

#[test]
fn plastic_weights_match_at_awkward_sizes() {
    plastic(1, 1, DType::F32, false, None).check();
    plastic(32, 4, DType::F32, true, None).check();
    plastic(7, 17, DType::F16, true, Some(16)).check_sources(&BACKENDS, &Source::ALL);
    plastic(19, 67, DType::BF16, true, Some(0)).check();
}

fn rules(is_recurrent: bool, activations: &[NodeActivation], aggregations: &[Aggregation]) -> WiringRules {
    let rewiring = Rewiring {
        remove_node: 0.1,
        remove_link: 0.1,
        add_node: 0.3,
        add_link: 0.9,
        toggle_link: 0.3,
        change_activation: 0.5,
    };
    let (activations, aggregations) = (activations.to_vec(), aggregations.to_vec());
    WiringRules {
        inputs: 5,
        outputs: 3,
        is_recurrent,
        max_nodes: 19,
        max_links: 61,
        activations,
        aggregations,
        rewiring,
    }
}

fn topology(rules: &WiringRules) -> Case {
    Case::numbers(rules.inputs, |b, x| {
        let wiring =
            b.graph.declare("wiring", &rules.shape(), DType::F32, Init::Wiring(Arc::new(rules.clone())))?;
        adaptive::topology(&mut b.graph, x, wiring)
    })
}

#[test]
fn every_activation_matches() {
    // Some would overflow if they were chained, so these wirings only change their functions.
    let rewiring = Rewiring {
        add_node: 0.0,
        add_link: 0.0,
        remove_link: 0.0,
        change_activation: 1.0,
        ..Rewiring::default()
    };
    for activations in NodeActivation::ALL.chunks(6) {
        let rules = WiringRules {
            outputs: 17,
            max_links: 85,
            rewiring,
            ..rules(false, activations, &[Aggregation::Sum])
        };
        let case = Case { spread: 1.5, ..topology(&rules) };
        let found = (0..3).flat_map(|key| Wiring::from_table(&case.genome(key)).unwrap().nodes().to_vec());
        assert_eq!(std::collections::HashSet::<_>::from_iter(found.map(|node| node.activation)).len(), 6);
        case.check();
    }
}

#[test]
fn grown_wirings_match_with_every_aggregation() {
    use NodeActivation::*;
    for is_recurrent in [false, true] {
        for aggregations in [&[Aggregation::Sum], Aggregation::ALL] {
            Case { agents: 11, ..topology(&rules(is_recurrent, &[Tanh, Sigmoid, Clamped], aggregations)) }
                .check();
        }
    }
    let large = WiringRules {
        outputs: 33,
        max_nodes: 300,
        max_links: 700,
        ..rules(true, &[Clamped], &[Aggregation::Sum])
    };
    topology(&large).check();
}

#[test]
fn nan_passes_through_every_function_of_a_node() {
    let rules = WiringRules {
        rewiring: Rewiring {
            change_activation: 1.0,
            add_node: 0.0,
            add_link: 0.0,
            remove_link: 0.0,
            toggle_link: 0.0,
            remove_node: 0.0,
        },
        ..rules(false, NodeActivation::ALL, Aggregation::ALL)
    };
    let case = Case { agents: 40, ticks: vec![1], spread: f32::NAN, ..topology(&rules) };
    for (name, device) in BACKENDS.iter() {
        let outputs = case.run(&mut *case.stage(&**device, Source::Own), Tuning::default()).concat();
        assert!(outputs.iter().all(|output| output.is_nan()), "{name}: {outputs:?}");
    }
}

/// Two halves of a pool breed each other in turn, with every kind of crossover. The first child takes its mother's slot.
/// One layer's wirings reach its capacity, and the other's outgrow the room that a GPU starts with.
#[test]
fn thousands_of_births_give_the_same_valid_wirings_on_every_backend() {
    const HALF: u32 = 32;
    for (is_recurrent, is_roomy) in [(false, false), (true, false), (false, true)] {
        let tight = rules(
            is_recurrent,
            &[NodeActivation::Clamped, NodeActivation::Tanh, NodeActivation::Hat],
            &[Aggregation::Sum],
        );
        let rules = if is_roomy { WiringRules { max_nodes: 100, max_links: 901, ..tight } } else { tight };
        let (case, length) = (
            Case { agents: 2 * HALF as usize, packed: true, ticks: vec![2], ..topology(&rules) },
            rules.shape()[0] * 6,
        );
        let mixes = [Mix::Cut(length), Mix::Uniform, Mix::Cut(0), Mix::Cut(7), Mix::Blend(0.3)];
        let tensors = mixes.map(|mix| [Inheritance { mix, scale: 0.02 }]);
        let births = |round: u32| {
            let birth = |number: u32| {
                let (noise, first) = (Noise::new(round.into()).fork(number.into()), round % 2 * HALF);
                let (child, parent) =
                    (HALF - first + number, |draw| first + (noise.bits(draw) % u64::from(HALF)) as u32);
                let parents = [if number == 0 { child } else { parent(1 << 40) }, parent(1 << 41)];
                Birth { child, parents, noise, rate: 0.5, tensors: &tensors[(number + round) as usize % 5] }
            };
            Vec::from_iter((0..HALF).map(birth))
        };
        let mut expected =
            Vec::from_iter((0..case.agents).map(|agent| Wiring::from_table(&case.genome(agent)).unwrap()));
        for birth in (0..100).flat_map(births) {
            expected[birth.child as usize] = rules.child(&birth, 0, |slot| expected[slot as usize].clone());
        }
        let skipped = |count: fn(&Wiring) -> u32| expected.iter().map(count).sum::<u32>();
        assert!(
            (skipped(|own| own.skipped().full) == 0) == is_roomy
                && expected.iter().any(|own| own.links().len() > 96) == is_roomy
                && (skipped(|own| own.skipped().cycles) == 0) == is_recurrent
        );

        for (name, device) in BACKENDS.iter() {
            let (mut stage, mut tables) =
                (case.stage(&**device, Source::Own), vec![0.0; case.agents * length]);
            (0..100).for_each(|round| stage.breed(&births(round), true).unwrap());
            stage.read_genomes(&case.slots(), &mut tables).unwrap().wait(&mut tables).unwrap();
            let outputs = case.run(&mut *stage, Tuning::default());
            for (agent, (table, expected)) in tables.chunks(length).zip(&expected).enumerate() {
                let actual = rules.read(name, table).unwrap();
                assert!(
                    actual.distance(expected) < 1e-6 && actual.skipped() == expected.skipped(),
                    "{name}: {actual:?} for {expected:?}"
                );
                let tensors = [Tensor::new(&rules.shape(), table).unwrap()];
                let plain = reference::forward(&case.graph, case.output, &tensors, &case.input(agent));
                assert!(
                    reference::relative_l2(&plain, &outputs[agent]) <= TOLERANCE,
                    "{name}: {plain:?} {:?}",
                    outputs[agent]
                );
            }
            #[cfg(feature = "gpu")]
            neurula_shaders::require_guards_intact().unwrap();
        }
    }
}
