//! The attention caches of a stage's agents.
//!
//! Each agent has an allocation of its own for each attention step, which grows with its position up to the window.
//! Room is made before a run, with about a quarter to spare, so a lack of memory is an error before any kernel starts.
//! States of a fixed size lie together in the stage instead.

use std::{
    ops::Range,
    sync::{
        PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use neurula_tensor::{Batch, Program, Result, State, platform::memory};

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
    /// By slot: the steps that its caches have room for. Only the thread that has the agent changes it.
    rooms: Vec<AtomicUsize>,
}

impl Caches {
    pub fn new(program: &Program) -> Self {
        let kinds = program.used_states().filter(|(_, state)| matches!(state, State::Cache { .. })).collect();
        Self { by_state: program.states.iter().map(|_| Vec::new()).collect(), kinds, rooms: Vec::new() }
    }

    pub fn reserve(&mut self, slots: usize) {
        for &(index, _) in &self.kinds {
            self.by_state[index].resize_with(slots, Cache::default);
            self.rooms.resize_with(slots, AtomicUsize::default);
        }
    }

    /// Allocates what the kernels will need for `batch`, so that none of them can run out of memory halfway.
    pub fn make_room(&self, batch: &Batch<'_>) -> Result<()> {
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
        let room = |slot: usize| self.rooms[slot].load(Relaxed);
        let cramped = ends.filter(|&(slot, end)| end > room(slot));
        let lack = cramped
            .clone()
            .map(|(slot, end)| bytes(roomy(end)) - bytes(room(slot)))
            .fold(0, usize::saturating_add);
        let what = format_args!(
            "the attention caches of {} agents, which `Attention::window` can bound,",
            batch.slots.len()
        );
        memory::require(lack, what)?;
        for (slot, end) in cramped {
            for &(index, kind) in &self.kinds {
                let mut cache = self.by_state[index][slot].write();
                let more = kind.length(roomy(end)).saturating_sub(cache.len());
                cache.try_reserve_exact(more).map_err(|_| memory::refused(lack, what))?;
            }
            self.rooms[slot].store(roomy(end), Relaxed);
        }
        Ok(())
    }

    /// Frees the caches of agents whose next step is their first.
    pub fn release(&self, slots: Range<usize>) {
        for &(index, _) in &self.kinds {
            for slot in slots.clone() {
                *self.by_state[index][slot].write() = Vec::new();
                self.rooms[slot].store(0, Relaxed);
            }
        }
    }
}
