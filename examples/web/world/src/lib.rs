//! The ecosystem example for a page: what its script can ask of the world.
//!
//! Places come as arrays of numbers, and anything with fields as JSON, whose types are in `page/types.d.ts`.

mod device;
mod family;
#[path = "../../../ecosystem/grid.rs"]
mod grid;
mod history;
mod inspector;
#[path = "../../../ecosystem/life.rs"]
mod life;
mod saved;

use neurula::{Egg, Probe, Species, bevy_app::prelude::*, bevy_ecs::prelude::*, prelude::*};
use wasm_bindgen::prelude::*;

use crate::{
    device::Device,
    family::Family,
    history::History,
    life::{Body, Kind, Meadow, Settings},
};

#[wasm_bindgen(start)]
fn start() {
    console_error_panic_hook::set_once();
}

/// No other method may be called while an asynchronous one is under way.
#[wasm_bindgen]
pub struct Ecosystem {
    app: App,
    hardware: Hardware,
}

#[wasm_bindgen]
impl Ecosystem {
    /// A new world with these `settings`, which are JSON.
    #[wasm_bindgen(constructor)]
    pub fn new(settings: &str, device: &Device) -> Result<Self, JsError> {
        let settings: Settings = serde_json::from_str(settings)?;
        let mut ecosystem = Self::empty(device);
        let world = ecosystem.app.world_mut();
        life::begin(world, settings, device.backend())?;
        // A browser cannot wait for a GPU's outputs. The CPU's are as late, so that both have the same rules.
        for network in world.resource::<Meadow>().networks {
            world.entity_mut(network).insert(OneTickLate::default());
        }
        Ok(ecosystem)
    }

    /// The world in a file that [`Ecosystem::save`] has made.
    pub fn load(bytes: Vec<u8>, device: &Device) -> Result<Self, JsError> {
        let mut ecosystem = Self::empty(device);
        saved::restore(ecosystem.app.world_mut(), bytes, device.backend())?;
        Ok(ecosystem)
    }

    fn empty(device: &Device) -> Self {
        let hardware = device.hardware();
        let mut app = life::rules(hardware.clone());
        app.init_resource::<Family>().init_resource::<History>();
        app.add_systems(PostUpdate, (family::keep_up, history::take_census));
        Self { app, hardware }
    }

    /// The bytes of a file with the whole world.
    pub async fn save(&mut self) -> Result<Vec<u8>, JsError> {
        Ok(self.hardware.fetch(|| saved::write(self.app.world_mut())).await?)
    }

    /// The device must be [ready](Device::ready).
    pub fn tick(&mut self) -> Result<(), JsError> {
        self.app.update();
        Ok(self.app.world().resource::<Faults>().check()?)
    }

    fn meadow(&self) -> &Meadow {
        self.app.world().resource()
    }

    /// How many it has had.
    pub fn ticks(&self) -> f64 {
        self.meadow().tick as f64
    }

    /// As JSON.
    pub fn settings(&self) -> Result<String, JsError> {
        Ok(serde_json::to_string(&self.meadow().settings)?)
    }

    /// Each one's x and y.
    pub fn plants(&self) -> Vec<f32> {
        self.meadow().plants.concat()
    }

    /// Seven numbers for each: its number, x, y, heading, kind, species or else -1, and 1 for an egg.
    pub fn creatures(&mut self) -> Vec<f64> {
        let world = self.app.world_mut();
        let mut creatures = world.query::<(&Body, &Kind, Option<&Species>, Has<Egg>)>();
        let numbers = |(body, &kind, species, is_egg): (&Body, &Kind, Option<&Species>, bool)| {
            let ([x, y], species) =
                (body.place.map(f64::from), species.map_or(-1.0, |species| species.0.into()));
            [body.number as f64, x, y, body.heading.into(), (kind as u8).into(), species, is_egg.into()]
        };
        creatures.iter(world).flat_map(numbers).collect()
    }

    /// The censuses so far and one of the present, as JSON.
    pub fn history(&self) -> Result<String, JsError> {
        Ok(history::to_json(self.app.world())?)
    }

    /// Probes the creature with this number and no other. Returns whether there is one.
    pub fn follow(&mut self, number: Option<f64>) -> bool {
        let world = self.app.world_mut();
        inspector::followed(world).into_iter().for_each(|old| _ = world.entity_mut(old).remove::<Probe>());
        let mut creatures = world.query::<(Entity, &Body)>();
        let found = creatures.iter(world).find(|(_, body)| Some(body.number as f64) == number);
        let Some((creature, _)) = found else { return false };
        world.entity_mut(creature).insert(Probe::default());
        true
    }

    /// All about that creature as JSON, from its birth until its death.
    pub fn followed(&mut self) -> Option<String> {
        inspector::describe(self.app.world_mut()).map(|portrait| portrait.to_string())
    }

    /// The bytes of a safetensors file with its brain.
    pub async fn brain(&mut self) -> Result<Vec<u8>, JsError> {
        let world = self.app.world_mut();
        let creature = inspector::followed(world).ok_or_else(|| JsError::new("it has died"))?;
        Ok(neurula::to_bytes(&self.hardware.fetch(|| Blueprint::of(world, creature)).await?)?)
    }
}
