//! The order in which both backends keep a quantised matrix.
//!
//! Sixteen rows make a panel. Their blocks at one column are interleaved word by word, so that a vector
//! holds the same four bytes of sixteen outputs and nothing is summed across lanes. If a block's size leaves
//! two bytes over, they are its scale, and the sixteen scales follow the words. No bit is changed or added.

use super::Blocks;

/// The rows in a panel.
pub const PANEL: usize = 16;

impl Blocks {
    /// The whole words in a block.
    #[inline(always)]
    pub const fn words(&self) -> usize {
        self.size / 4
    }

    /// Whether the scale lies outside the words.
    #[inline(always)]
    pub const fn has_loose_scale(&self) -> bool {
        !self.size.is_multiple_of(4)
    }

    /// The byte at which the first word starts.
    #[inline(always)]
    pub const fn lead(&self) -> usize {
        if self.has_loose_scale() && self.scale == 0 { 2 } else { 0 }
    }

    /// The bytes in a panel of a matrix with this many columns.
    #[inline(always)]
    pub const fn panel_bytes(&self, columns: usize) -> usize {
        columns / self.length * self.size * PANEL
    }

    /// Writes a panel from up to sixteen `rows`.
    pub fn interleave(&self, rows: &[u8], panel: &mut [u8]) {
        for (lane, row) in rows.chunks_exact(panel.len() / PANEL).enumerate() {
            for (block, target) in row.chunks_exact(self.size).zip(panel.chunks_exact_mut(self.size * PANEL))
            {
                let (words, scales) = target.as_chunks_mut::<{ 4 * PANEL }>();
                for (lanes, word) in words.iter_mut().zip(block[self.lead()..].as_chunks::<4>().0) {
                    lanes[4 * lane..][..4].copy_from_slice(word);
                }
                if self.has_loose_scale() {
                    scales[2 * lane..][..2].copy_from_slice(&block[self.scale..][..2]);
                }
            }
        }
    }

    /// Decodes one row of a panel.
    pub fn decode_lane(&self, panel: &[u8], lane: usize, values: &mut [f32]) {
        let mut block = [0; super::LONGEST];
        for (source, values) in panel.chunks_exact(self.size * PANEL).zip(values.chunks_mut(self.length)) {
            let (words, scales) = source.as_chunks::<{ 4 * PANEL }>();
            for (lanes, word) in words.iter().zip(block[self.lead()..].as_chunks_mut::<4>().0) {
                word.copy_from_slice(&lanes[4 * lane..][..4]);
            }
            if self.has_loose_scale() {
                block[self.scale..][..2].copy_from_slice(&scales[2 * lane..][..2]);
            }
            self.decode(&block[..self.size], values);
        }
    }
}
