//! The options that model families need of the operations over time.

use neurula_tensor::{Activation, Batch, DType, Rotation, Scoring, Source, Tuning, reference};

use crate::case::*;

#[test]
fn partial_rope_with_an_amplitude_matches() {
    let rotation = Rotation::new(&[1.0, 0.3, 0.01]).head(11).amplitude(1.2);
    Case::numbers(33, |b, x| b.graph.rope(x, &rotation)).check();
}

#[test]
fn rope_at_given_positions_matches() {
    let case = Case::numbers(5 * 2 * 6, |b, x| {
        let stretched = b.graph.scale(x.slice(0, 5)?, 64.0)?;
        let (positions, heads) = (b.graph.to_integers(stretched)?, b.graph.reshape(x, &[5, 2, 6])?);
        b.graph.rope_at(heads, positions, &Rotation::new(&[1.0, 0.3, 0.01]))
    });
    case.check();
}

#[test]
fn scaled_and_capped_attention_matches() {
    for window in [None, Some(3)] {
        let scoring = Scoring::new(5).scale(1.7).soft_cap(1.5).window(window);
        let case = Case::numbers(20, |b, x| {
            b.graph.attention([x.slice(0, 10)?, x.slice(10, 5)?, x.slice(15, 5)?], scoring)
        });
        Case { ticks: vec![19, 1], ..case }.check();
    }
}

#[test]
fn positions_count_on_across_ticks() {
    let case = Case::numbers(3, |b, x| {
        let (position, table) = (b.graph.position(10)?, b.parameter(&[10, 3]));
        let row = b.graph.gather(position, table)?;
        b.graph.add(x, row)
    });
    case.check();
}

#[test]
fn the_scan_by_heads_matches_for_several_groups() {
    for [heads, channels, groups, state] in [[1, 1, 1, 1], [6, 5, 3, 7], [18, 17, 2, 3], [4, 64, 2, 33]] {
        let (inner, selection) = (heads * channels, groups * state);
        let case = Case::numbers(inner + heads + 2 * selection, |b, x| {
            let (a_log, d) = (b.parameter(&[heads]), b.parameter(&[heads]));
            let step = b.graph.activate(x.slice(inner, heads)?, Activation::Softplus)?;
            let signal = b.graph.reshape(x.slice(0, inner)?, &[heads, channels])?;
            let into = b.graph.reshape(x.slice(inner + heads, selection)?, &[groups, state])?;
            let out_of = b.graph.reshape(x.slice(inner + heads + selection, selection)?, &[groups, state])?;
            b.graph.head_scan([signal, step, into, out_of], a_log, d)
        });
        case.check();
    }
}

#[test]
fn absorbed_steps_leave_the_state_that_a_run_would() {
    let case = Case::numbers(12, |b, x| {
        let mixed =
            b.graph.attention([x.slice(0, 4)?, x.slice(4, 4)?, x.slice(8, 4)?], Scoring::new(2).window(8))?;
        let weight = b.parameter(&[5, 4]);
        b.graph.linear(mixed, weight, None)
    });
    let input = case.input(0);
    let expected = reference::forward(&case.graph, case.output, &case.tensors(0), &input);
    for (name, device) in &*BACKENDS {
        let (mut stage, mut output) = (case.stage(&**device, Source::Shared), [0.0; 5]);
        let batch = Batch { slots: &[1], positions: &[0], steps: 9, tuning: Tuning::default() };
        stage.prefill(&batch, &input[..9 * 12]).unwrap();
        stage.run(&Batch { positions: &[9], steps: 1, ..batch }, &input[9 * 12..], &mut output).unwrap();
        assert!(reference::relative_l2(&expected[9 * 5..], &output) <= TOLERANCE, "{name}");
    }
}

#[test]
fn polling_alone_brings_outputs_and_genomes() {
    let case = linear(5, 3, DType::F32, true);
    for (name, device) in BACKENDS.iter() {
        let (mut stage, slots, input) =
            (case.stage(&**device, Source::Own), case.slots(), &case.input(0)[..5]);
        let batch = Batch { slots: &slots[..1], positions: &[0], steps: 1, tuning: Tuning::default() };
        let (mut output, mut genome) = ([f32::NAN; 3], [f32::NAN; 18]);
        let mut running = stage.start(&batch, input, &mut output).unwrap();
        let mut reading = stage.read_genomes(batch.slots, &mut genome).unwrap();
        while !(running.poll(&mut output).unwrap() & reading.poll(&mut genome).unwrap()) {
            std::thread::yield_now();
        }
        let expected = reference::forward(&case.graph, case.output, &case.tensors(0), input);
        assert!(reference::relative_l2(&expected, &output) <= TOLERANCE, "{name}");
        assert_eq!(genome[..], case.genome(0), "{name}");
    }
}
