//! Networks as Bevy assets.
//!
//! An entity with a handle becomes a network when the file has been read. When the file changes, its layers are replaced and
//! its agents migrate to them.

use std::collections::HashSet;

use bevy_app::{App, Plugin, PreUpdate};
use bevy_asset::{
    Asset, AssetApp, AssetEvent, AssetLoadFailedEvent, AssetLoader, AssetTrackingSystems, Assets, Handle,
    LoadContext, io::Reader,
};
use bevy_ecs::{entity_disabling::Disabled, prelude::*, query::Allow};
use bevy_reflect::TypePath;
use neurula_systems::{Loading, dna::reload, report_fault};

use crate::{Blueprint, Checkpoint, Error, layers::Registry};

/// A saved network, from a `.safetensors` or a `.gguf` file.
#[derive(Asset, TypePath, Clone, Debug)]
pub struct NetworkAsset(pub Blueprint);

/// Makes its entity a network once the asset is there. Agents can be spawned at once, and wait for that.
///
/// When the asset changes or the handle is replaced, the layers get the new weights. Agents keep their own genomes and their
/// state, and [migrate](crate::dna::Migration) if the shapes have changed. A file that cannot be read, or that they cannot move
/// to, is a `Fault` event, and the network stays as it is.
#[derive(Component, Clone, Debug)]
#[cfg_attr(feature = "reflect", derive(bevy_reflect::Reflect), reflect(Component, Clone, Debug))]
#[require(Loading)]
pub struct NetworkHandle(pub Handle<NetworkAsset>);

/// Loads [`NetworkAsset`]s, and keeps each network with a [`NetworkHandle`] in step with its own. Add it after Bevy's
/// `AssetPlugin`, whose `file_watcher` feature gives hot reload.
#[derive(Debug, Default)]
pub struct NeuralAssetPlugin {
    /// The kinds of layer that can be loaded.
    pub registry: Registry,
}

impl Plugin for NeuralAssetPlugin {
    fn build(&self, app: &mut App) {
        app.init_asset::<NetworkAsset>().register_asset_loader(NetworkLoader(self.registry.clone()));
        app.add_systems(PreUpdate, follow_assets.after(AssetTrackingSystems));
        #[cfg(feature = "reflect")]
        app.register_type::<NetworkHandle>();
    }
}

#[derive(TypePath)]
struct NetworkLoader(Registry);

impl AssetLoader for NetworkLoader {
    type Asset = NetworkAsset;
    type Settings = ();
    type Error = Error;

    async fn load(
        &self,
        reader: &mut dyn Reader,
        (): &(),
        _: &mut LoadContext<'_>,
    ) -> Result<NetworkAsset, Error> {
        let mut bytes = Vec::new();
        reader.read_to_end(&mut bytes).await?;
        Checkpoint::from_bytes(bytes)?.blueprint(&self.0).map(NetworkAsset)
    }

    fn extensions(&self) -> &[&str] {
        &["safetensors", "gguf"]
    }
}

fn follow_assets(
    mut commands: Commands<'_, '_>,
    assets: Res<'_, Assets<NetworkAsset>>,
    mut events: MessageReader<'_, '_, AssetEvent<NetworkAsset>>,
    mut failures: MessageReader<'_, '_, AssetLoadFailedEvent<NetworkAsset>>,
    networks: Query<'_, '_, (Entity, Ref<'_, NetworkHandle>), Allow<Disabled>>,
) {
    let changed = HashSet::<_>::from_iter(events.read().filter_map(|event| match *event {
        AssetEvent::Added { id } | AssetEvent::Modified { id } => Some(id),
        _ => None,
    }));
    let failures = Vec::from_iter(failures.read());
    for (network, handle) in &networks {
        let is_due = handle.is_changed() || changed.contains(&handle.0.id());
        let failure = failures
            .iter()
            .find(|failure| failure.id == handle.0.id())
            .map(|failure| Err(Error::Format(failure.error.to_string())));
        let Some(layers) = failure.or_else(|| Some(Ok(assets.get(&handle.0).filter(|_| is_due)?.0.clone())))
        else {
            continue;
        };
        commands.queue(move |world: &mut World| {
            layers
                .and_then(|layers| reload(world, network, layers))
                .unwrap_or_else(|error| report_fault(world, network, error));
            // Its agents are faults from here on, if it has not become a network.
            world.get_entity_mut(network).into_iter().for_each(|mut network| _ = network.remove::<Loading>());
        });
    }
}
