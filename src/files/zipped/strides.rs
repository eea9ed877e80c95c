//! Tensors whose elements lie at any distances in their storage, such as a transposed view or a Fortran array.

use neurula_tensor::{DType, Result, Tensor, TensorInternals, element_count, ensure};

use super::Bytes;
use crate::files::tensor_file::extent;

pub const MAX_DIMENSIONS: usize = 32;

/// The tensor whose first element is number `offset` of `storage`, with `strides` elements between neighbours. If those are not
/// row-major, its elements are gathered whenever they are read.
pub fn tensor(
    storage: &Bytes,
    dtype: DType,
    offset: usize,
    shape: &[usize],
    strides: &[usize],
) -> Result<Tensor> {
    ensure!(shape.len() == strides.len(), Format, "its shape and its strides do not fit each other");
    ensure!(shape.len() <= MAX_DIMENSIONS, Unsupported, "it has over {MAX_DIMENSIONS} dimensions");
    extent(shape)?;
    let (count, size) = (element_count(shape)?, dtype.bytes(1));
    if count == 0 {
        return Tensor::from_bytes(shape, dtype, Vec::new());
    }
    let axes =
        Vec::from_iter(shape.iter().copied().zip(strides.iter().copied()).filter(|&(length, _)| length > 1));
    let span = axes
        .iter()
        .fold(1usize, |span, &(length, stride)| span.saturating_add(stride.saturating_mul(length - 1)));
    let Bytes { storage, range } = storage.part(offset.saturating_mul(size), span.saturating_mul(size))?;
    if axes
        .iter()
        .rev()
        .try_fold(1, |next, &(length, stride)| (stride == next).then_some(next * length))
        .is_some()
    {
        return Tensor::view(shape, dtype, storage, range);
    }
    let source = Tensor::view(&[span], dtype, storage, range)?;
    let sources = vec![source.clone()];
    Ok(Tensor::derived(shape, dtype, sources, move || {
        let mut bytes = Vec::with_capacity(count * size);
        gather(source.bytes(), size, &axes, &mut bytes);
        bytes
    }))
}

fn gather(source: &[u8], size: usize, axes: &[(usize, usize)], bytes: &mut Vec<u8>) {
    match axes {
        [] => bytes.extend_from_slice(&source[..size]),
        &[(length, 1)] => bytes.extend_from_slice(&source[..length * size]),
        [(length, stride), inner @ ..] => {
            (0..*length).for_each(|index| gather(&source[index * stride * size..], size, inner, bytes));
        }
    }
}
