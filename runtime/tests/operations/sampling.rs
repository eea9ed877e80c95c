//! Drawing tokens, against a sort and sums in `f64`.

use neurula_tensor::{Batch, Noise, Source, TokenSampling, Tuning};

use crate::case::*;

/// What each backend draws from `logits`, which follow a row that it must pass over.
fn drawn(logits: &[f32], draws: &[TokenSampling]) -> Vec<(&'static str, Vec<Option<u32>>)> {
    let case = Case::numbers(logits.len(), |b, x| b.graph.scale(x, 1.0));
    let input = [&vec![f32::NAN; logits.len()], logits].concat();
    let batch = Batch { slots: &[0], positions: &[0], steps: 2, tuning: Tuning::default() };
    let on = |(name, device): &'static Backend| {
        let (mut stage, mut room) = (case.stage(&**device, Source::Shared), input.clone());
        (
            &name[..],
            draws
                .iter()
                .map(|&draw| {
                    stage.sample(&batch, &input, draw, &mut room).unwrap().wait(&mut room).unwrap();
                    (!room[0].is_nan()).then_some(room[0] as u32)
                })
                .collect(),
        )
    };
    BACKENDS.iter().map(on).collect()
}

/// Where each token's share of the range from 0 to 1 ends.
fn ends(logits: &[f32], draw: TokenSampling) -> Vec<f64> {
    let mut sorted = Vec::from_iter(logits.iter().map(|&logit| f64::from(logit)));
    sorted.sort_by(|a, b| b.total_cmp(a));
    let (best, last) = (sorted[0], sorted[draw.top_k.min(logits.len()) - 1]);
    let weight = |logit: f64| ((logit - best) / f64::from(draw.temperature)).exp();
    sorted.retain(|&logit| logit >= last);
    let mut left = sorted.iter().map(|&logit| weight(logit)).sum::<f64>() * f64::from(draw.top_p);
    let reaching = sorted.iter().find(|&&logit| {
        left -= weight(logit);
        left <= 0.0
    });
    let floor = reaching.copied().unwrap_or(last);
    let kept = logits.iter().map(|&logit| if f64::from(logit) >= floor { weight(logit.into()) } else { 0.0 });
    let (total, mut end) = (kept.clone().sum::<f64>(), 0.0);
    Vec::from_iter(kept.map(|weight| {
        end += weight / total;
        end
    }))
}

#[test]
fn a_draw_falls_in_the_share_of_its_token() {
    for (tokens, step) in [(1, 0.0), (7, 0.0), (257, 0.5), (5003, 0.0), (5003, 0.25)] {
        let mut logits = vec![0.0; tokens];
        Noise::new(tokens as u64).fill_uniform(&mut logits, -6.0, 4.0);
        if step > 0.0 {
            logits.iter_mut().for_each(|logit| *logit = (*logit / step).round() * step);
            logits[0] = f32::NEG_INFINITY;
        }
        let rules =
            [(1.0, usize::MAX, 1.0), (0.7, 5, 1.0), (1.3, usize::MAX, 0.9), (2.0, 200, 0.6), (1.0, 1, 1.0)];
        let rules =
            rules.into_iter().chain([(1e-40, usize::MAX, 1.0), (1.0, usize::MAX, 1e-12), (1e37, 3, 1.0)]);
        let draws = Vec::from_iter(rules.flat_map(|(temperature, top_k, top_p)| {
            [0.0, 0.13, 0.5, 0.77, 0.999_999_9].map(|place| TokenSampling {
                temperature,
                top_k,
                top_p,
                place,
            })
        }));
        for (name, ids) in drawn(&logits, &draws) {
            for (&draw, id) in draws.iter().zip(ids) {
                let (ends, id, place) = (ends(&logits, draw), id.unwrap() as usize, f64::from(draw.place));
                let (start, end) = (id.checked_sub(1).map_or(0.0, |before| ends[before]), ends[id]);
                let is_within = start < end && start - TOLERANCE <= place && place <= end + TOLERANCE;
                assert!(is_within, "{name}, {tokens} tokens, {draw:?}: {id} has {start} to {end}");
            }
        }
    }
}

#[test]
fn the_first_of_the_likeliest_is_taken_at_temperature_zero_and_unsound_logits_give_none() {
    let draws = [0.0, 1.0].map(|temperature| TokenSampling { temperature, top_k: 3, top_p: 0.5, place: 0.0 });
    let with = |fill: f32, changes: &[(usize, f32)]| {
        let mut logits = vec![fill; 700];
        changes.iter().for_each(|&(id, logit)| logits[id] = logit);
        logits
    };
    let cases = [
        (with(-3.0, &[(301, -0.0), (302, 0.0), (699, 0.0)]), Some(301)),
        (with(f32::NEG_INFINITY, &[(699, -1e30)]), Some(699)),
        (with(f32::NEG_INFINITY, &[]), None),
        (with(1.0, &[(5, f32::INFINITY)]), None),
        (with(1.0, &[(698, -f32::NAN)]), None),
    ];
    for (logits, expected) in cases {
        drawn(&logits, &draws).into_iter().for_each(|(name, ids)| assert_eq!(ids, [expected; 2], "{name}"));
    }
}
