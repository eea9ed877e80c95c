//! Drawing the world, with a colour for each species, and the brain of the grazer that was clicked.

use bevy::{camera::ScalingMode, diagnostic::DiagnosticsStore, prelude::*};
use neurula::{
    Egg, NeuralDiagnosticsPlugin, Probe, Speciation, Species, Traits,
    prelude::{DynamicInput, Lineage},
};

use crate::pasture::{Body, EXTENT, Pasture};

/// The width of the strip on the right, in which a brain is drawn.
const STRIP: f32 = 160.0;

pub fn start(mut commands: Commands) {
    let scaling_mode = ScalingMode::AutoMin { min_width: 2.0 * EXTENT.x + STRIP, min_height: 2.0 * EXTENT.y };
    let projection =
        Projection::from(OrthographicProjection { scaling_mode, ..OrthographicProjection::default_2d() });
    commands.spawn((Camera2d, projection, Transform::from_xyz(STRIP / 2.0, 0.0, 0.0)));
}

pub fn choose(
    mut commands: Commands,
    buttons: Res<ButtonInput<MouseButton>>,
    window: Single<&Window>,
    camera: Single<(&Camera, &GlobalTransform)>,
    grazers: Query<(Entity, &Body, Has<Probe>), Without<Egg>>,
) {
    let cursor = window.cursor_position().filter(|_| buttons.just_pressed(MouseButton::Left));
    let Some(place) = cursor.and_then(|cursor| camera.0.viewport_to_world_2d(camera.1, cursor).ok()) else {
        return;
    };
    grazers
        .iter()
        .filter(|&(.., is_probed)| is_probed)
        .for_each(|(grazer, ..)| _ = commands.entity(grazer).remove::<Probe>());
    if let Some((grazer, ..)) =
        grazers.iter().min_by(|a, b| a.1.place.distance(place).total_cmp(&b.1.place.distance(place)))
    {
        commands.entity(grazer).insert(Probe::default());
    }
}

pub fn draw(mut gizmos: Gizmos, pasture: Res<Pasture>, grazers: Query<(&Body, &Species, Has<Egg>)>) {
    pasture
        .plants
        .iter()
        .for_each(|&plant| _ = gizmos.circle_2d(plant, 1.0, Color::srgb(0.3, 0.6, 0.25)).resolution(6));
    for (body, species, is_egg) in &grazers {
        let (colour, ahead) =
            (Color::hsl(species.0 as f32 * 137.5 % 360.0, 0.8, 0.65), body.heading * Vec2::X * 6.0);
        if is_egg {
            gizmos.circle_2d(body.place, 2.5, colour).resolution(8);
        } else {
            gizmos.lineloop_2d(
                [ahead, 0.5 * ahead.perp() - ahead, -0.5 * ahead.perp() - ahead]
                    .map(|corner| body.place + corner),
                colour,
            );
        }
    }
}

/// A column of circles for the senses and for each layer. A circle is as large as its activation, and red if that is positive.
pub fn draw_brain(mut gizmos: Gizmos, chosen: Single<(&Body, &DynamicInput, &Probe)>) {
    let (body, input, probe) = *chosen;
    gizmos.circle_2d(body.place, 14.0, Color::WHITE);
    for (column, values) in
        std::iter::once(&input.0[..]).chain(probe.layers().map(|(_, values)| values)).enumerate()
    {
        for (row, value) in values.iter().enumerate() {
            let place = Vec2::new(
                EXTENT.x + 30.0 + 50.0 * column as f32,
                40.0 * (row as f32 - (values.len() - 1) as f32 / 2.0),
            );
            let colour =
                if *value > 0.0 { Color::srgb(1.0, 0.45, 0.35) } else { Color::srgb(0.4, 0.65, 1.0) };
            gizmos.circle_2d(place, 2.0 + 14.0 * value.abs(), colour);
        }
    }
}

pub fn caption(
    mut window: Single<&mut Window>,
    speciation: Single<&Speciation>,
    diagnostics: Res<DiagnosticsStore>,
    chosen: Option<Single<(&Lineage, &Traits), With<Probe>>>,
) {
    let [agents, time] = [NeuralDiagnosticsPlugin::AGENTS, NeuralDiagnosticsPlugin::TICK_TIME]
        .map(|path| diagnostics.get(&path).and_then(|own| own.average()).unwrap_or(0.0));
    let own = chosen.map(|own| {
        format!("; this one is of generation {}, with speed {:.1}", own.0.generation(), own.1["speed"])
    });
    window.title = format!(
        "{agents:.0} grazers of {} species, {time:.1} ms a tick{}",
        speciation.living().len(),
        own.unwrap_or_default()
    );
}
