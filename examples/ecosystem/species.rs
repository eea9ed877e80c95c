//! The chart of how species rise and fall.

use std::collections::{BTreeMap, BTreeSet};

use neurula::{Speciation, Species, bevy_ecs::prelude::*};
use plotters::prelude::*;

use crate::{
    TICKS,
    life::{Kind, Meadow},
};

/// By [`Kind`]: the size of each living species.
pub type Census = [BTreeMap<Species, usize>; 2];

pub fn census(world: &World) -> Census {
    world.resource::<Meadow>().networks.map(|network| {
        let living = world.get::<Speciation>(network).into_iter().flat_map(Speciation::living);
        living.map(|living| (living.species, living.size)).collect()
    })
}

/// A panel for each kind, with a band for each species, the oldest lowest. Each census comes with its tick.
pub fn chart(censuses: &[(u32, Census)]) -> Result<String> {
    let mut svg = String::new();
    let sheet = SVGBackend::with_string(&mut svg, (720, 400)).into_drawing_area();
    sheet.fill(&WHITE)?;
    for (kind, panel) in Kind::ALL.into_iter().zip(sheet.split_evenly((2, 1))) {
        let sizes = Vec::from_iter(censuses.iter().map(|(tick, census)| (*tick, &census[kind as usize])));
        let most = sizes.iter().map(|(_, sizes)| sizes.values().sum()).fold(1, usize::max);
        let mut chart = ChartBuilder::on(&panel)
            .caption(format!("{kind:?}s, with a band for each species"), ("sans-serif", 16))
            .margin(6)
            .margin_right(24)
            .x_label_area_size(32)
            .y_label_area_size(34)
            .build_cartesian_2d(0..TICKS, 0..most)?;
        chart.configure_mesh().disable_mesh().x_desc("ticks of evolution").x_labels(6).y_labels(5).draw()?;
        for &species in BTreeSet::from_iter(sizes.iter().flat_map(|(_, sizes)| sizes.keys())) {
            // A band starts and ends in a point, at the censuses beside its life.
            let first = sizes.iter().position(|(_, sizes)| sizes.contains_key(&species)).unwrap_or(0);
            let last = sizes.iter().rposition(|(_, sizes)| sizes.contains_key(&species)).unwrap_or(0);
            let life = &sizes[first.saturating_sub(1)..sizes.len().min(last + 2)];
            let below =
                life.iter().map(|(tick, sizes)| (*tick, sizes.range(..species).map(|(_, size)| size).sum()));
            let above =
                life.iter().map(|(tick, sizes)| (*tick, sizes.range(..=species).map(|(_, size)| size).sum()));
            let colour = HSLColor((f64::from(species.0) * 0.382).fract(), 0.55, 0.58);
            chart.draw_series([Polygon::new(Vec::from_iter(below.chain(above.rev())), colour.filled())])?;
        }
    }
    sheet.present()?;
    drop(sheet);
    Ok(svg)
}
