//! The room that slots have for wirings, which grows with the largest of them.
//!
//! Any slot may get a child of any other on any tick, without the host, so all have the same room. The host keeps a bound on the
//! sizes, and raises it with each breeding by the most that mutations add. Shortly before that bound outgrows the room, a survey
//! on the device finds the true sizes. Only if those need more room are the banks laid out anew.

use std::sync::Arc;

use neurula_tensor::{Program, Result, Source, WiringRules, platform::CAN_WAIT};

use super::Pool;
use crate::{
    device::readback::Readback,
    storage::{packing::Packing, wirings::Size},
};

/// The breedings between the start of a survey and the need for its answer. The device still has those to do while the host waits.
const LEAD: usize = 8;

/// What the host knows of the wirings in the slots. Its lists are indexed like the parameters.
pub struct SizeBounds {
    bounds: Vec<Size>,
    survey: Option<Survey>,
}

/// The largest sizes on their way to the host, and what has happened since they were taken.
struct Survey {
    readback: Readback,
    breedings: usize,
    written: Vec<Size>,
}

impl SizeBounds {
    pub fn new(program: &Program) -> Self {
        Self { bounds: vec![Size::default(); program.parameters.len()], survey: None }
    }
}

/// `packing` with room for founders, if each slot has wirings of its own.
pub fn narrowed(program: &Program, packing: Packing) -> Packing {
    let mut rooms = packing.rooms.clone();
    for (index, rules) in program.wirings().filter(|_| packing.source == Source::Own) {
        rooms[index] = room_for(rules, Size { nodes: rules.outputs, links: rules.inputs * rules.outputs });
    }
    packing.with_rooms(program, rooms)
}

/// Each room has shaders of its own, so it is generous, and the whole capacity as soon as it would be half of that.
fn room_for(rules: &WiringRules, largest: Size) -> Size {
    let ample = Size { nodes: largest.nodes * 5 / 4, links: largest.links * 5 / 4 }.after(rules, 3 * LEAD);
    let (round, capacity) = (
        Size { nodes: ample.nodes.next_multiple_of(8), links: ample.links.next_multiple_of(32) },
        Size::capacity(rules),
    );
    if 2 * round.words() > capacity.words() { capacity } else { round.min(capacity) }
}

impl Pool {
    /// Makes room for wirings of up to this `size` from the host, in the parameter at `index`.
    pub fn admit_wirings(&mut self, index: usize, size: Size) -> Result<()> {
        let mut bounds = self.sizes.bounds.clone();
        bounds[index] = bounds[index].max(size);
        if !self.packing.rooms[index].holds(size) {
            self.widen(&bounds, LEAD)?;
        }
        self.sizes.bounds = bounds;
        self.sizes
            .survey
            .iter_mut()
            .for_each(|survey| survey.written[index] = survey.written[index].max(size));
        Ok(())
    }

    /// Makes room for the children of so many `breedings`.
    pub fn reserve_breedings(&mut self, breedings: usize) -> Result<()> {
        if self.has_room(breedings) {
            return Ok(());
        }
        self.end_survey()?;
        self.widen(&self.sizes.bounds.clone(), breedings.max(LEAD)).or_else(|error| {
            // There is no memory for room to spare, but the wirings as they are now may need none.
            self.start_survey()?;
            self.end_survey()?;
            if self.has_room(breedings) { Ok(()) } else { Err(error) }
        })
    }

    /// Call it before each breeding.
    pub fn admit_children(&mut self) -> Result<()> {
        self.reserve_breedings(1)?;
        if self.sizes.survey.is_none() && !self.has_room(LEAD) {
            self.start_survey()?;
        }
        let SizeBounds { bounds, survey } = &mut self.sizes;
        self.program.wirings().for_each(|(index, rules)| bounds[index] = bounds[index].after(rules, 1));
        survey.iter_mut().for_each(|survey| survey.breedings += 1);
        Ok(())
    }

    /// Whether every wiring will still fit after so many `breedings`.
    fn has_room(&self, breedings: usize) -> bool {
        let mut wirings = self.program.wirings();
        wirings.all(|(index, rules)| {
            self.packing.rooms[index].holds(self.sizes.bounds[index].after(rules, breedings))
        })
    }

    fn start_survey(&mut self) -> Result<()> {
        let (gpu, count) = (&self.gpu, self.sizes.bounds.len());
        let (largest, bytes) = (gpu.storage("the wirings' sizes", 8 * count as u64)?, 8 * count as u64);
        for (page, (index, _)) in
            self.pages.iter().flat_map(|page| self.program.wirings().map(move |own| (page, own)))
        {
            let (bank, offset) = self.packing.places[index];
            let fields = [page.slots, self.packing.banks[bank].bytes / 4, offset / 4, index];
            gpu.enqueue_pass("storage/largest", (&fields, &[]), page.slots, [&page.banks[bank], &largest])?;
        }
        let readback = Readback::after(gpu, Vec::new(), &[(&largest, 0, bytes)], None)?;
        self.sizes.survey = Some(Survey { readback, breedings: 0, written: vec![Size::default(); count] });
        Ok(())
    }

    /// Lowers the bounds to what the survey has found. A browser cannot wait for that, and keeps its bounds if it is late.
    fn end_survey(&mut self) -> Result<()> {
        let SizeBounds { bounds, survey } = &mut self.sizes;
        let is_late =
            !CAN_WAIT && survey.as_ref().map(|survey| survey.readback.is_ready()).transpose()? != Some(true);
        let Some(Survey { readback, breedings, written }) = survey.take_if(|_| !is_late) else {
            return Ok(());
        };
        let mut found = vec![[0u32; 2]; bounds.len()];
        readback.wait(bytemuck::cast_slice_mut(&mut found))?;
        for (index, rules) in self.program.wirings() {
            let [nodes, links] = found[index].map(|count| count as usize);
            bounds[index] =
                Size { nodes, links }.max(written[index]).after(rules, breedings).min(bounds[index]);
        }
        Ok(())
    }

    /// Gives more room to the wirings that, with these `bounds`, might lack it after so many `breedings`. If a buffer cannot be
    /// had, the pool stays as it was.
    fn widen(&mut self, bounds: &[Size], breedings: usize) -> Result<()> {
        let (old, mut rooms) = (&self.packing, self.packing.rooms.clone());
        for (index, rules) in self.program.wirings() {
            let needed = bounds[index].after(rules, breedings);
            if !rooms[index].holds(needed) {
                rooms[index] = rooms[index].max(room_for(rules, bounds[index])).max(needed);
            }
        }
        if rooms == old.rooms {
            return Ok(());
        }
        let (new, mut replaced) = (Packing::clone(old).with_rooms(&self.program, rooms), Vec::new());
        let changed =
            new.banks.iter().enumerate().filter(|(_, bank)| {
                bank.parameters.iter().any(|&index| new.rooms[index] != old.rooms[index])
            });
        for (number, bank) in changed {
            let strides = [old.banks[number].bytes / 4, bank.bytes / 4];
            for (place, page) in self.pages.iter().enumerate() {
                let buffer = self.gpu.storage(&bank.label, (page.slots * bank.bytes) as u64)?;
                for &index in &bank.parameters {
                    let runs = [&**old, &new].map(|packing| packing.runs(&self.program, index));
                    for (from, to) in runs[0].iter().zip(&runs[1]) {
                        let fields = [page.slots, from.len(), strides[0], strides[1], from.start, to.start];
                        let buffers = [&page.banks[number], &buffer];
                        self.gpu.enqueue_pass(
                            "storage/restride",
                            (&fields, &[]),
                            page.slots * from.len(),
                            buffers,
                        )?;
                    }
                }
                replaced.push((place, number, buffer));
            }
        }
        for (place, number, buffer) in replaced {
            (self.pages[place].banks[number], self.pages[place].bind_groups) = (buffer, Vec::new());
        }
        (self.packing, self.breeding) = (Arc::new(new), None);
        // By the time that this room is used up, its answer would be too old to lower a bound.
        self.sizes.survey = None;
        Ok(())
    }
}
