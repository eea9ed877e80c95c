//! The picture: what a grazer eats, with and without evolution.

use std::error::Error;

use plotters::prelude::*;

use crate::Reading;

pub fn draw(readings: &[Reading], living: usize) -> Result<String, Box<dyn Error>> {
    let mut svg = String::new();
    let sheet = SVGBackend::with_string(&mut svg, (560, 300)).into_drawing_area();
    sheet.fill(&WHITE)?;
    let ticks = readings.last().map_or(1, |reading| reading.tick);
    let most = readings.iter().map(|reading| reading.evolved.max(reading.control)).fold(0.1, f32::max);
    let mut chart = ChartBuilder::on(&sheet)
        .caption(format!("{living} grazers on one meadow"), ("sans-serif", 18))
        .margin(8)
        .margin_right(24)
        .x_label_area_size(36)
        .y_label_area_size(48)
        .build_cartesian_2d(0..ticks, 0.0..1.3 * most)?;
    chart
        .configure_mesh()
        .disable_mesh()
        .x_desc("tick")
        .y_desc("cells of grass eaten in 100 ticks")
        .x_labels(6)
        .y_labels(5)
        .draw()?;
    for (label, colour, is_evolved) in
        [("evolving", RGBColor(40, 110, 200), true), ("unevolved control", RGBColor(140, 140, 140), false)]
    {
        let points = readings
            .iter()
            .map(|reading| (reading.tick, if is_evolved { reading.evolved } else { reading.control }));
        let key = move |(x, y)| PathElement::new([(x, y), (x + 16, y)], colour.stroke_width(2));
        chart.draw_series(LineSeries::new(points, colour.stroke_width(2)))?.label(label).legend(key);
    }
    chart.configure_series_labels().position(SeriesLabelPosition::UpperRight).draw()?;
    sheet.present()?;
    drop((chart, sheet));
    Ok(svg)
}
