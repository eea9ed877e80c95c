//! The data of report.html. The page draws it by itself.
//!
//! It has the history, how far each layer has moved from its start, any archive or front, a dataset's errors, NEAT's species and
//! graph, and a replay of the champion. A long history or replay is thinned evenly, so the page stays small however long the run.

use std::collections::BTreeMap;

use neurula_tensor::WiringInternals;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Run, trials::Champion};
use crate::{
    Blueprint, Result,
    evolution::{
        Elite, Numbers, Settings, members,
        search::Search,
        strategies::neat::species::{CENSUS, CENSUS_WIDTH},
        task::Errors,
    },
};

const PAGE: &str = include_str!("report.html");
/// The most points of a curve, and frames of a replay.
const MAX_POINTS: usize = 2000;
const MAX_ELITES: usize = 1 << 15;

/// No more than `most`, evenly spaced, and with the last.
fn thinned<T>(items: &[T], most: usize) -> Vec<&T> {
    items.iter().rev().step_by(items.len().div_ceil(most).max(1)).rev().collect()
}

/// The archive of a strategy of the user's own is drawn as a square, or else as a line.
fn archive(run: &Run<'_>, elites: &[Elite]) -> Option<Value> {
    let fitness = run.progress.search.archive()?;
    let filled = fitness.iter().enumerate().filter(|(_, fitness)| !fitness.is_nan());
    let grid = Settings::deserialize(&run.identity["strategy"]).ok().and_then(|own| own.sides().ok()?);
    let (sides, rows) = match grid {
        _ if run.identity["strategy"].get("centroids").is_some() => {
            let row = |own: &Elite| {
                [json!(own.number), json!(own.objectives[0])]
                    .into_iter()
                    .chain(own.descriptors.iter().map(|&value| json!(value)))
                    .collect()
            };
            (None, Vec::from_iter(elites.iter().map(row)))
        }
        grid => {
            let side = fitness.len().isqrt();
            let usual = if side * side == fitness.len() { vec![side; 2] } else { vec![fitness.len()] };
            (Some(grid.unwrap_or(usual)), Vec::<Value>::from_iter(filled.map(|cell| json!(cell))))
        }
    };
    let unit = || json!(vec![[0, 1]; sides.as_ref().map_or(2, Vec::len)]);
    let ranges = run.identity["strategy"].get("ranges").cloned().unwrap_or_else(unit);
    let elites = thinned(&rows, MAX_ELITES);
    (!rows.is_empty()).then(|| json!({ "cells": fitness.len(), "filled": rows.len(), "ranges": ranges, "sides": sides, "elites": elites }))
}

/// A table of confusions, or the predictions beside their targets.
fn errors(run: &mut Run<'_>, champion: &Champion) -> Result<[Option<Value>; 2]> {
    let (errors, columns) = (run.errors(&champion.tensors)?, run.setup.task().outline().columns);
    Ok(match &errors {
        None => [None, None],
        Some(all @ Errors::Classes(pairs)) => {
            let mut counts = BTreeMap::<_, usize>::new();
            pairs.iter().for_each(|pair| *counts.entry(pair).or_default() += 1);
            let counts =
                Vec::from_iter(counts.into_iter().map(|(&[right, given], count)| [right, given, count]));
            let numbers = || (0..run.setup.start.outputs()).map(|class| class.to_string()).collect();
            let classes = columns.map_or_else(numbers, |columns| columns.classes);
            [
                Some(
                    json!({ "classes": classes, "counts": counts, "samples": pairs.len(), "accuracy": all.accuracy() }),
                ),
                None,
            ]
        }
        Some(Errors::Amounts(pairs)) => {
            let squares: f64 = pairs.iter().map(|[right, given]| f64::from(right - given).powi(2)).sum();
            let (target, rms) = (
                columns.map_or("target".into(), |columns| columns.target),
                (squares / pairs.len() as f64).sqrt(),
            );
            [
                None,
                Some(
                    json!({ "target": target, "points": thinned(pairs, MAX_POINTS), "samples": pairs.len(), "rms": rms }),
                ),
            ]
        }
    })
}

/// Some generations, each with the id and the size of its species, if the strategy is NEAT.
fn species(search: &mut Search) -> Vec<(f32, Vec<[f32; 2]>)> {
    let state = if matches!(search, Search::Asked(strategy) if strategy.wirings().is_some()) {
        search.state()
    } else {
        Vec::new()
    };
    let Some((_, Numbers::F32(census))) = state.into_iter().find(|(name, _)| *name == CENSUS) else {
        return Vec::new();
    };
    let living = |row: &[f32]| row.as_chunks().0.iter().copied().filter(|[_, size]| *size > 0.0).collect();
    census
        .chunks_exact(CENSUS_WIDTH)
        .take_while(|row| row[0] > 0.0)
        .map(|row| (row[0], living(&row[1..])))
        .collect()
}

/// `network` is the champion as a user gets it.
pub fn page(run: &mut Run<'_>, champion: &Champion, network: &Blueprint, elites: &[Elite]) -> Result<String> {
    let (frames, [confusion, residuals]) = (run.replay(&champion.tensors)?, errors(run, champion)?);
    let mut layers = Vec::<(&str, usize, f64)>::new();
    let mut wiring = None;
    for part in run.setup.space.layout.segments() {
        if let Some(rules) = part.parameter.wiring() {
            let table = members::tensors(network)[part.index].to_vec();
            let graph = rules.read(&part.parameter.name, &table)?;
            wiring = Some(json!({ "depths": graph.depths(), "graph": graph }));
            continue;
        }
        let name = part.parameter.name.rsplit_once('.').map_or("", |(layer, _)| layer);
        let values =
            run.setup.space.start()[part.range.clone()].iter().zip(champion.tensors[part.index].to_vec());
        let squares: f64 = values.map(|(&then, now)| f64::from(now - then).powi(2)).sum();
        let (_, count, before) = layers.pop_if(|last| last.0 == name).unwrap_or_default();
        layers.push((name, count + part.range.len(), before + squares));
    }
    let movement = |&(name, count, squares): &(&str, usize, f64)| json!({ "name": name, "count": count, "change": (squares / count as f64).sqrt() });
    let mut species = species(&mut run.progress.search);
    // The census already has the generation that comes next.
    species.retain(|&(generation, _)| generation as usize <= run.progress.history.len());
    let front = elites.iter().filter(|elite| elite.objectives.len() > 1).map(|elite| &elite.objectives);
    let data = json!({
        "wiring": wiring,
        "species": species,
        "experiment": run.identity,
        "history": thinned(&champion.history, MAX_POINTS),
        "layers": Vec::from_iter(layers.iter().map(movement)),
        "archive": archive(run, elites),
        "front": Vec::from_iter(front),
        "target": run.setup.task().outline().columns.map(|columns| columns.target),
        "confusion": confusion,
        "residuals": residuals,
        "steps": frames.len(),
        "frames": thinned(&frames, MAX_POINTS),
    });
    let page = PAGE
        .replace("\"SCRIPTS\";", &[crate::files::CHARTS, include_str!("../../pages/results.js")].concat());
    Ok(crate::files::fill_page(&page, &data))
}
