//! Convolution of an image. A vector holds sixteen output channels of one pixel.
//!
//! The convolution is direct: each tap's weights are loaded once for four neighbouring pixels, and no matrix of patches
//! is built. Taps that fall in the padding count as zeros. Causal convolution over time is in `recurrent.rs`.

use fearless_simd::prelude::*;
use neurula_tensor::Image;

use crate::{
    simd::vector::{LANES, splat},
    tiles::{tile::Tile, window::Window},
};

/// Neighbouring pixels that share each load of weights.
const PIXELS: usize = 4;

/// The tile holds whole rows.
#[inline(always)]
pub fn convolve<S: Simd>(simd: S, image: Image, tile: &Tile<'_>, output: &mut Window<'_>) {
    let ([channels, height, width], [down, across]) = (image.shape, image.output());
    let (input, outputs) = (tile.input(0), tile.step.output.width / (down * across));
    for (agent, rows) in tile.rows_by_weights() {
        let (weight, bias) = (tile.parameter(0, agent), tile.bias(agent));
        for (row, first) in rows.flat_map(|row| (0..outputs).step_by(LANES).map(move |first| (row, first))) {
            let (x, y) = (input.row(row), output.row(row));
            let mut start = splat(simd, 0.0);
            if let Some(bias) = bias {
                start = bias.load(simd, first, 0);
            }
            for (top, left) in
                (0..down).flat_map(|top| (0..across).step_by(PIXELS).map(move |left| (top, left)))
            {
                let mut sums = [start; PIXELS];
                for (channel, dy) in
                    (0..channels).flat_map(|channel| (0..image.kernel[0]).map(move |dy| (channel, dy)))
                {
                    let line = image.tap(0, top, dy);
                    if line >= height {
                        continue;
                    }
                    let line = &x[(channel * height + line) * width..][..width];
                    for dx in 0..image.kernel[1] {
                        let weights =
                            weight.load(simd, first, (channel * image.kernel[0] + dy) * image.kernel[1] + dx);
                        for (pixel, sum) in (left..).zip(&mut sums) {
                            let value = line.get(image.tap(1, pixel, dx));
                            *sum = weights.mul_add(value.copied().unwrap_or(0.0), *sum);
                        }
                    }
                }
                for (pixel, sum) in (left..across).zip(sums) {
                    for (channel, value) in (first..outputs).zip(sum.to_array()) {
                        y[(channel * down + top) * across + pixel] = value;
                    }
                }
            }
        }
    }
}
