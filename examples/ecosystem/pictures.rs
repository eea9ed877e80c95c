//! The animation and the plot.

use neurula::bevy_ecs::prelude::*;
use plotters::prelude::*;

use crate::{
    SEEDS, Score, TICKS, TRIAL_TICKS,
    grid::Point,
    life::{Body, Kind, Meadow, SIZE},
};

const PIXELS: u16 = 360;
/// Foragers, hunters, plants and the ground.
const PALETTE: [[u8; 3]; 4] = [[40, 110, 200], [215, 70, 40], [110, 180, 90], [250, 248, 238]];
const PLANT: u8 = 2;
const GROUND: u8 = 3;

pub struct Film(gif::Encoder<Vec<u8>>);

impl Film {
    pub fn new() -> Result<Self> {
        let mut encoder = gif::Encoder::new(Vec::new(), PIXELS, PIXELS, PALETTE.as_flattened())?;
        encoder.set_repeat(gif::Repeat::Infinite)?;
        Ok(Self(encoder))
    }

    /// Adds a frame, in which a creature is a drop with its tail behind it.
    pub fn shoot(&mut self, world: &mut World) -> Result {
        let side = i32::from(PIXELS);
        let mut pixels = vec![GROUND; (side * side) as usize];
        let mut disc = |centre: Point, radius: f32, colour: u8| {
            let [x, y] = centre.map(|along| (along / SIZE * side as f32) as i32);
            for (dx, dy) in (-4..=4).flat_map(|dx| (-4..=4).map(move |dy| (dx, dy))) {
                if (dx as f32).hypot(dy as f32) <= radius {
                    pixels[((y + dy).rem_euclid(side) * side + (x + dx).rem_euclid(side)) as usize] = colour;
                }
            }
        };
        world.resource::<Meadow>().plants.iter().for_each(|&plant| disc(plant, 1.5, PLANT));
        for (&kind, &Body { place: [x, y], heading, .. }) in world.query::<(&Kind, &Body)>().iter(world) {
            let size = if kind == Kind::Hunter { 3.7 } else { 2.3 };
            for part in [0.0, 0.25, 0.5, 0.75] {
                let back = 0.9 * size * part;
                disc([x - back * heading.cos(), y - back * heading.sin()], size * (1.0 - part), kind as u8);
            }
        }
        let frame = gif::Frame { delay: 6, ..gif::Frame::from_indexed_pixels(PIXELS, PIXELS, pixels, None) };
        Ok(self.0.write_frame(&frame)?)
    }

    pub fn finish(self) -> Result<Vec<u8>> {
        Ok(self.0.into_inner()?)
    }
}

/// By kind, seed and trial.
type Curves = [Vec<Vec<Score>>; 2];

pub fn meals(curves: &Curves) -> Result<String> {
    let title = format!("meals each in a trial of {TRIAL_TICKS} ticks");
    plot(curves, &title, ["evolved", "unevolved"], |score| [score.evolved, score.control])
}

pub fn growth(curves: &Curves) -> Result<String> {
    plot(curves, "the mean size of a brain", ["hidden nodes", "links"], |score| score.size)
}

/// A panel for each kind, with two lines for each seed.
fn plot(curves: &Curves, title: &str, labels: [&str; 2], values: fn(&Score) -> [f32; 2]) -> Result<String> {
    let mut svg = String::new();
    let sheet = SVGBackend::with_string(&mut svg, (480, 360)).into_drawing_area();
    sheet.fill(&WHITE)?;
    for ((kind, seeds), panel) in Kind::ALL.into_iter().zip(curves).zip(sheet.split_evenly((2, 1))) {
        let most = seeds.iter().flatten().flat_map(values).fold(1.0, f32::max);
        let title = format!("{kind:?}s: {title}, {} seeds", SEEDS.len());
        let mut chart = ChartBuilder::on(&panel)
            .caption(title, ("sans-serif", 16))
            .margin(6)
            .margin_right(24)
            .x_label_area_size(32)
            .y_label_area_size(30)
            .build_cartesian_2d(0..TICKS, 0.0..1.25 * most)?;
        let whole = |value: &f32| format!("{value:.0}");
        chart
            .configure_mesh()
            .disable_mesh()
            .x_desc("ticks of evolution")
            .x_labels(6)
            .y_labels(5)
            .y_label_formatter(&whole)
            .draw()?;
        let [red, green, blue] = PALETTE[kind as usize];
        for (line, colour) in [RGBColor(red, green, blue), RGBColor(140, 140, 140)].into_iter().enumerate() {
            let point = |score: &Score| (score.tick, values(score)[line]);
            let lines = seeds
                .iter()
                .flat_map(|scores| LineSeries::new(scores.iter().map(point), colour.stroke_width(2)));
            let key = move |(x, y)| PathElement::new([(x, y), (x + 16, y)], colour.stroke_width(2));
            chart.draw_series(lines)?.label(labels[line]).legend(key);
        }
        chart.configure_series_labels().position(SeriesLabelPosition::UpperLeft).draw()?;
    }
    sheet.present()?;
    drop(sheet);
    Ok(svg)
}
