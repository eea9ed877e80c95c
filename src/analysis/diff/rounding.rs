//! Whether a conversion alone explains a difference.
//!
//! Each dtype has a generous bound on its rounding error, and the values must differ by no more than the two sides'
//! bounds together. A fine-tune can be smaller than the bound of a block format, so there a sample is also quantised
//! afresh, to see what error a plain copy would have.

use neurula_kernels::Leeway;
use neurula_tensor::{DType, Tensor, TensorInternals};

use super::{
    Distance,
    pair::{Pair, squared_gap},
};

/// Generously, the relative L2 error of storing weights as `dtype`; and the error of values too small for that share.
fn errors(dtype: DType) -> [f64; 2] {
    let halved = |times: [i32; 2]| times.map(|times| 0.5f64.powi(times));
    match dtype {
        _ if dtype.is_quantized() => {
            [(4.0 * 0.5f64.powf(dtype.bytes(256) as f64 / 32.0)).min(0.5), 0.5f64.powi(12)]
        }
        DType::F8E5M2 | DType::F8E5M2FNUZ => halved([3, 17]),
        DType::F8E4M3 | DType::F8E4M3FNUZ => halved([4, 10]),
        DType::BF16 => halved([8, 126]),
        DType::F16 => halved([11, 25]),
        // Rounding is an eighth of this, but the sums resolve no less.
        DType::F32 | DType::F64 => halved([21, 126]),
        _ => [0.0; 2],
    }
}

/// Generously, the relative L2 between the same weights in two dtypes.
pub fn error([a, b]: [DType; 2]) -> f64 {
    errors(a)[0].hypot(errors(b)[0])
}

pub fn explains(pair: &Pair<'_>, distance: &Distance) -> bool {
    let (dtypes, is_computed) =
        (pair.tensors.map(Tensor::origin), pair.tensors.into_iter().any(Tensor::is_computed));
    if (dtypes[0] == dtypes[1] && !is_computed) || distance.changed == 0 || distance.size().is_infinite() {
        return false;
    }
    let [ours, theirs] = dtypes.map(errors);
    // A converter's arithmetic, such as adding one, is exact to a share of one and not of the value.
    let floor = (ours[1] + theirs[1]) as f32 + if is_computed { 2.0 * f32::EPSILON } else { 0.0 };
    let (share, coarser) = ((ours[0] + theirs[0]) as f32, usize::from(theirs[0] > ours[0]));
    if !dtypes.iter().any(|dtype| dtype.is_quantized()) {
        return pair.is_within(Leeway { share, floor, group: 1 });
    }
    let fits = |pair: &Pair<'_>| {
        is_like_a_copy(pair, coarser, distance)
            && pair.is_within(Leeway { share: 1.5 * share, floor, group: 256 })
    };
    // The blocks of a transposed matrix ran the other way, so both sides are turned back.
    let turned =
        |tensor: &Tensor| tensor.quantized_source().cloned().unwrap_or_else(|| tensor.clone().transposed());
    let is_transposed = pair.tensors[coarser].quantized_source().is_some();
    distance.size() <= error(dtypes)
        && match is_transposed.then(|| pair.tensors.map(turned)) {
            Some([a, b]) => a.shape() == b.shape() && fits(&Pair::new([&a, &b])),
            None => fits(pair),
        }
}

/// A fine-tune can be smaller than the bound on a block format's error. So a sample of the finer side is quantised
/// here, and the coarser side must be about as close as that copy. A format with no encoder passes.
fn is_like_a_copy(pair: &Pair<'_>, coarser: usize, distance: &Distance) -> bool {
    /// Other encoders, and those that weigh by importance, have somewhat larger errors.
    const SLACK: f64 = 1.3;
    /// And the whole tensor can be harder to quantise than the sample.
    const WHOLE_SLACK: f64 = 2.0;
    let (dtype, [mut fine, mut coarse]) =
        (pair.tensors[coarser].dtype(), [1 - coarser, coarser].map(|side| pair.sample(side)));
    fine.truncate(fine.len() / dtype.block_length() * dtype.block_length());
    coarse.truncate(fine.len());
    let Ok(copy) = Tensor::encoded(&[fine.len()], dtype, &fine) else { return true };
    let size = squared_gap(&fine, &vec![0.0; fine.len()]);
    let expected = squared_gap(&fine, &copy.to_vec())
        + errors(pair.tensors[1 - coarser].origin())[0].powi(2) / 2.0 * size;
    squared_gap(&fine, &coarse) <= SLACK.powi(2) * expected
        && distance.size().powi(2) * size <= WHOLE_SLACK.powi(2) * expected
}
