//! A variant's runs as one curve with a band: their median and their quartiles.
//!
//! Runs reach other numbers of steps or seconds in their generations, so they are read at common points. At each, a run counts
//! with its last generation that had ended by then. One that has stopped keeps its last value, so the curve is always of all runs.

use serde_json::{Map, Value, json};

use crate::evolution::{Generation, statistics::quantile};

const POINTS: usize = 120;

pub struct History {
    pub generations: Vec<Generation>,
    pub seconds: Vec<f64>,
}

type Axis = fn(&Generation, f64) -> f64;
const AXES: [(&str, Axis); 4] = [
    ("evaluations", |at, _| at.evaluations as f64),
    ("steps", |at, _| at.steps as f64),
    ("seconds", |_, seconds| seconds),
    ("generations", |at, _| at.number as f64),
];

type Metric = fn(&Generation) -> Option<f64>;
const METRICS: [(&str, Metric); 7] = [
    ("champion", |at| Some(at.champion)),
    ("contender", |at| at.contender),
    ("best", |at| Some(at.best)),
    ("mean", |at| Some(at.mean)),
    ("diversity", |at| Some(at.diversity)),
    ("qd_score", |at| at.qd_score),
    ("coverage", |at| at.coverage),
];

/// By metric and by axis, where the runs have both.
pub fn bands(runs: &[&History]) -> Value {
    let by_axis = |metric: Metric| {
        let curve = |axis: Axis, run: &History| {
            let points = run
                .generations
                .iter()
                .zip(&run.seconds)
                .filter_map(|(at, &seconds)| Some([axis(at, seconds), metric(at)?]));
            Vec::from_iter(points.filter(|&[x, y]| x > 0.0 && y.is_finite()))
        };
        let band = |&(name, axis): &(&str, Axis)| {
            Some((name.into(), json!(band(&Vec::from_iter(runs.iter().map(|run| curve(axis, run))))?)))
        };
        Some(Map::from_iter(AXES.iter().filter_map(band))).filter(|axes| !axes.is_empty())
    };
    Map::from_iter(METRICS.iter().filter_map(|&(name, metric)| Some((name.into(), by_axis(metric)?.into()))))
        .into()
}

/// Rows of a place, the lower quartile, the median and the upper quartile, from where all `curves` have begun to where the last
/// one ends. Seven digits are more than a page shows.
fn band(curves: &[Vec<[f64; 2]>]) -> Option<Vec<[f64; 4]>> {
    let ends: Vec<_> =
        curves.iter().map(|curve| Some([curve.first()?[0], curve.last()?[0]])).collect::<Option<_>>()?;
    let [first, last] = ends.into_iter().reduce(|a, b| [a[0].max(b[0]), a[1].max(b[1])])?;
    let count = POINTS.min(curves.iter().map(Vec::len).max()?);
    let row = |point: usize| {
        let x = if point + 1 == count {
            last
        } else {
            first + (last - first) * point as f64 / (count - 1) as f64
        };
        let value = |curve: &Vec<[f64; 2]>| curve[curve.partition_point(|own| own[0] <= x).max(1) - 1][1];
        let mut values = Vec::from_iter(curves.iter().map(value));
        let [low, median, high] = [0.25, 0.5, 0.75].map(|share| quantile(&mut values, share));
        [x, low, median, high].map(|number| format!("{number:.6e}").parse().unwrap_or(number))
    };
    Some((0..count).map(row).collect())
}

#[cfg(test)]
mod tests {
    #[test]
    fn runs_are_read_at_common_points_and_one_that_has_ended_keeps_its_value() {
        let curves = [vec![[1.0, 0.0], [2.5, 4.0], [4.0, 8.0]], vec![[2.0, 10.0], [3.0, 20.0]]];
        let expected = [[2.0, 2.5, 5.0, 7.5], [3.0, 8.0, 12.0, 16.0], [4.0, 11.0, 14.0, 17.0]];
        assert_eq!(super::band(&curves).unwrap(), expected);
        assert_eq!(super::band(&[curves[0].clone(), Vec::new()]), None);
    }
}
