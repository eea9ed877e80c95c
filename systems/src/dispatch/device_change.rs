//! Moving a world to other hardware, as when a renderer has opened a new device.
//!
//! If the old GPU has been lost, its networks first save what they can. Each is then planned anew, which copies its agents off
//! a GPU that still works.

use bevy_ecs::prelude::*;
use neurula_runtime::Devices;

use super::device_loss;
use crate::resources::{executors::Executors, profiler::Profiler};

/// A world that has no executors yet has nothing to move.
pub fn move_to(world: &mut World, devices: Devices) {
    let moved = Executors::scope(world, |world, executors| {
        // A resident network would hear of a loss only from its next submission.
        #[cfg(feature = "gpu")]
        executors.devices.open_gpu().map(neurula_runtime::Gpu::probe);
        device_loss::recover(world, executors.iter_mut());
        for network in executors.iter_mut() {
            #[cfg(feature = "gpu")]
            if let Some(mut resident) = world.get_mut::<crate::components::resident::Resident>(network.entity)
                && resident.rebuild(&devices, |_, values| values.to_vec()).is_err()
            {
                resident.drop_buffers();
            }
            network.executor.set_devices(&devices);
            (network.seen, network.tapped, network.genome_reads) = Default::default();
        }
        executors.devices = devices.clone();
    });
    if moved.is_ok() {
        world.insert_resource(Profiler(devices));
    }
}
