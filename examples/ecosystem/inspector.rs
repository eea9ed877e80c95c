//! An inspector's view of one creature: who it is, and its brain at work.

use neurula::{
    Probe, Species, Traits,
    bevy_app::App,
    bevy_ecs::{prelude::*, system::RunSystemOnce},
    dna::Genomes,
    prelude::*,
};
use plotters::prelude::*;

use crate::life::Kind;

const TICKS: i32 = 120;
/// The pixels of one number at one tick, and those to the left of them and above.
const CELL: [i32; 2] = [5, 12];
const MARGIN: [i32; 2] = [80, 72];

/// The senses and then each layer, by name.
type Moment = Vec<(String, Vec<f32>)>;

/// Lets the world go on, for as long as `creature` lives in it, and draws what a probe shows.
pub fn watch(app: &mut App, creature: Entity) -> Result<String> {
    let caption =
        app.world_mut().run_system_once_with(describe, creature).map_err(|error| error.to_string())?;
    app.world_mut().entity_mut(creature).insert(Probe::default());
    let mut moments = Vec::new();
    for _ in 0..TICKS {
        crate::tick(app)?;
        let Ok(creature) = app.world().get_entity(creature) else { break };
        let (input, probe) = creature.components::<(&Input<7>, &Probe)>();
        let layers = probe.layers().map(|(name, values)| (format!("layer {name}"), values.to_vec()));
        moments.push(Moment::from_iter([("senses".to_owned(), input.0.to_vec())].into_iter().chain(layers)));
    }
    draw(&caption, &moments)
}

fn describe(
    In(creature): In<Entity>,
    mut genomes: Genomes,
    creatures: Query<(Entity, &Lineage, (&Kind, &Species), &Traits)>,
) -> Result<[String; 2]> {
    let ((_, lineage, species, traits), mut distances) = (creatures.get(creature)?, Vec::new());
    // Each network numbers its species by itself.
    for (other, ..) in creatures.iter().filter(|&(other, _, own, _)| other != creature && own == species) {
        distances.extend(genomes.distance(creature, other)?);
    }
    let traits = Vec::from_iter(traits.iter().map(|(name, value)| format!("{name} {value:.2}"))).join(", ");
    let kin = distances.iter().copied().reduce(f32::min).map_or(
        "it is the only one of its species".to_owned(),
        |distance| {
            format!(
                "the nearest genome of the {} others of its species is {distance:.1} away",
                distances.len()
            )
        },
    );
    Ok([
        format!(
            "A hunter of generation {} and of species {}, laid in tick {}",
            lineage.generation(),
            species.1.0,
            lineage.birth_tick()
        ),
        format!("{traits}; {kin}"),
    ])
}

/// A row for each number and a column for each tick. Red is positive, and blue negative.
fn draw([title, details]: &[String; 2], moments: &[Moment]) -> Result<String> {
    let rows: usize = moments.first().into_iter().flatten().map(|(_, values)| values.len() + 1).sum();
    let (mut svg, size) =
        (String::new(), (MARGIN[0] + TICKS * CELL[0] + 10, MARGIN[1] + rows as i32 * CELL[1]));
    let sheet = SVGBackend::with_string(&mut svg, (size.0 as u32, size.1 as u32)).into_drawing_area();
    sheet.fill(&WHITE)?;
    let legend = format!("{} ticks from left to right; red is 1 and blue is -1", moments.len());
    for (text, top, height) in [(title, 8, 18), (details, 32, 14), (&legend, 50, 14)] {
        sheet.draw(&Text::new(&**text, (8, top), ("sans-serif", height)))?;
    }
    for (column, moment) in (0..).zip(moments) {
        let (left, mut top) = (MARGIN[0] + column * CELL[0], MARGIN[1]);
        for (name, values) in moment {
            if column == 0 {
                sheet.draw(&Text::new(&**name, (8, top), ("sans-serif", 14)))?;
            }
            for &value in values {
                let colour = if value > 0.0 { RGBColor(215, 70, 40) } else { RGBColor(40, 110, 200) };
                let fill = colour.mix(value.abs().min(1.0).into()).filled();
                sheet.draw(&Rectangle::new([(left, top), (left + CELL[0], top + CELL[1])], fill))?;
                top += CELL[1];
            }
            top += CELL[1];
        }
    }
    sheet.present()?;
    drop(sheet);
    Ok(svg)
}
