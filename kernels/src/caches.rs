//! The attention caches of a stage's agents.

use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use neurula_tensor::{Batch, Program, Result, State, memory};

/// One agent's keys and values, `[position % window, keys then values]`. Its lock is never contended for
/// writing; it lets threads that own different agents share the list of caches.
#[derive(Default)]
pub struct Cache(RwLock<Vec<f32>>);

impl Cache {
    pub fn read(&self) -> RwLockReadGuard<'_, Vec<f32>> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn write(&self) -> RwLockWriteGuard<'_, Vec<f32>> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Caches {
    /// By state and slot.
    pub by_state: Vec<Vec<Cache>>,
    /// The states that are caches, with their indices.
    kinds: Vec<(usize, State)>,
    /// By slot: the steps that its caches have room for.
    rooms: Vec<usize>,
}

impl Caches {
    pub fn new(program: &Program) -> Self {
        let kinds = program.used_states().filter(|(_, state)| matches!(state, State::Cache { .. })).collect();
        Self { by_state: program.states.iter().map(|_| Vec::new()).collect(), kinds, rooms: Vec::new() }
    }

    pub fn reserve(&mut self, slots: usize) {
        for &(index, _) in &self.kinds {
            self.by_state[index].resize_with(slots, Cache::default);
            self.rooms.resize(slots, 0);
        }
    }

    /// Allocates what the kernels will need for `batch`, so that none of them can run out of memory halfway.
    pub fn make_room(&mut self, batch: &Batch<'_>) -> Result<()> {
        if self.kinds.is_empty() {
            return Ok(());
        }
        let ends = batch
            .slots
            .iter()
            .zip(batch.positions)
            .map(|(&slot, &at)| (slot as usize, at as usize + batch.steps));
        let (bytes, roomy) = (
            |steps| self.kinds.iter().map(|(_, kind)| 4 * kind.length(steps)).sum::<usize>(),
            |end| end + end / 4 + 16,
        );
        let cramped = ends.clone().filter(|&(slot, end)| end > self.rooms[slot]);
        let lack = cramped
            .map(|(slot, end)| bytes(roomy(end)) - bytes(self.rooms[slot]))
            .fold(0, usize::saturating_add);
        let what = format_args!(
            "the attention caches of {} agents, which `Attention::window` can bound,",
            batch.slots.len()
        );
        memory::require(lack, what)?;
        for (slot, end) in ends {
            if end > self.rooms[slot] {
                for &(index, kind) in &self.kinds {
                    let mut cache = self.by_state[index][slot].write();
                    let more = kind.length(roomy(end)).saturating_sub(cache.len());
                    cache.try_reserve_exact(more).map_err(|_| memory::refused(lack, what))?;
                }
                self.rooms[slot] = roomy(end);
            }
        }
        Ok(())
    }
}
