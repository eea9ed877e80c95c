//! The weighted sum of a generation's low-rank perturbations.
//!
//! The shader makes each draw's factors again from its seed, so no perturbation is stored. Tensors are cut into bands
//! of rows, and the bands into trips whose partial sums fit one buffer. `sums.rs` adds those up and reads them back.

use neurula_tensor::{GeneLayout, Reading, Result, Variation};

use super::{
    job::{Band, Job, Kernel, Launch, WORKGROUP},
    sums::Summer,
};

/// The rows and the columns that a thread takes.
const SIDE: usize = 4;

/// As a vector, over this many `draws`, whose weights are the summer's list. `unused` is any buffer that may be read.
pub fn sum(
    summer: &mut Summer,
    layout: &GeneLayout,
    variation: &Variation,
    draws: usize,
    unused: &wgpu::Buffer,
) -> Result<Reading<Vec<f32>>> {
    let mut sum = Reading::with_capacity(layout.dimensions());
    for bands in trips(layout, summer.max_length()) {
        let length = bands.iter().map(|band| band.rows * band.shape[1]).sum();
        let (chunk, partials) = summer.chunked(draws, length)?;
        let (chunks, mut output_start) = (draws.div_ceil(chunk), 0);
        let launch = |band: Band| {
            let job =
                Job { members: draws, chunk, output_start, output_stride: length, band, ..Job::default() };
            output_start += band.rows * band.shape[1];
            let threads = band.rows.div_ceil(SIDE) * band.shape[1].div_ceil(SIDE);
            let workgroups = chunks * threads.div_ceil(WORKGROUP);
            Launch {
                kernel: Kernel::LowRankSum,
                job,
                workgroups,
                input: unused.clone(),
                output: partials.clone(),
            }
        };
        let launches = bands.into_iter().map(launch).collect();
        sum = sum.then(|| summer.totals((variation, unused), launches, [chunks, length], None))?;
    }
    Ok(sum)
}

/// Cuts the tensors into bands, and those into runs of at most `max_length` numbers, or of one row.
fn trips(layout: &GeneLayout, max_length: usize) -> Vec<Vec<Band>> {
    let (mut trips, mut room) = (Vec::<Vec<Band>>::new(), 0);
    for segment in layout.segments() {
        let (shape @ [rows, columns], mut first_row) = (segment.parameter.matrix(), 0);
        while first_row < rows {
            if room < columns {
                trips.push(Vec::new());
                room = max_length.max(columns);
            }
            let (tensor, is_matrix) = (segment.index, segment.parameter.is_matrix);
            let band =
                Band { tensor, is_matrix, shape, first_row, rows: (rows - first_row).min(room / columns) };
            (first_row, room) = (first_row + band.rows, room - band.rows * columns);
            trips.last_mut().expect("one has been started").push(band);
        }
    }
    trips
}
