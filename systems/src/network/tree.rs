//! The tree of layer entities under a network.
//!
//! Layers are related to their network or to the layer that they are nested in. Walking that tree depth first gives the
//! order of the genome, which is also the order of a blueprint's blocks.

use bevy_ecs::prelude::*;
use neurula_layers::{Block, BlockInternals, Kind, Layers, MAX_NESTING, Weights};
use neurula_tensor::{Result, TensorInternals, ensure};

fn layers_of(world: &World, entity: Entity) -> &[Entity] {
    world.get::<Layers>(entity).map_or(&[], |layers| layers)
}

/// Calls `visit` on each layer entity and then on those nested in it, which is the order of the genome.
/// What it returns for a layer is passed to the calls for those nested in it.
pub fn walk<T: Copy>(world: &World, network: Entity, top: T, visit: &mut impl FnMut(Entity, T) -> T) {
    fn descend<T: Copy>(
        world: &World,
        parent: Entity,
        above: T,
        depth: usize,
        visit: &mut impl FnMut(Entity, T) -> T,
    ) {
        // The layers' relationships could form a loop.
        for &layer in layers_of(world, parent).iter().filter(|_| depth <= MAX_NESTING) {
            let below = visit(layer, above);
            descend(world, layer, below, depth + 1, visit);
        }
    }
    descend(world, network, top, 0, visit);
}

/// Copies of the layers of a network.
pub fn read(world: &World, network: Entity) -> Result<Vec<Block>> {
    read_blocks(world, network, 0)
}

fn read_blocks(world: &World, parent: Entity, depth: usize) -> Result<Vec<Block>> {
    let read = |&layer: &Entity| {
        ensure!(depth <= MAX_NESTING, Unsupported, "layers can be nested at most {MAX_NESTING} deep");
        let block = Block::read(world.entity(layer))?;
        Ok(read_blocks(world, layer, depth + 1)?.into_iter().fold(block, Block::layer))
    };
    layers_of(world, parent).iter().map(read).collect()
}

/// Gives the layers of `parent` the tensors of `blocks`, and their names if they have none.
pub fn write_back(world: &mut World, parent: Entity, blocks: &[Block]) {
    for (layer, block) in layers_of(world, parent).to_vec().into_iter().zip(blocks) {
        let versions = |weights: &Weights| weights.iter().map(|(_, t)| t.version()).collect::<Vec<_>>();
        let held = Kind::weights(world.entity(layer)).map(|(weights, _)| versions(weights));
        if held != Some(versions(block.weights()))
            && let Some(weights) = Kind::weights_mut(world, layer)
        {
            *weights = block.weights().clone();
        }
        if let Some(mut name) = world.get_mut::<Name>(layer).filter(|name| name.is_empty()) {
            name.set(block.name().to_owned());
        }
        write_back(world, layer, block.layers());
    }
}
