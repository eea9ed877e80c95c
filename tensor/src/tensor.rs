//! Versioned, copy-on-write tensors.

use std::{
    fmt,
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use crate::{DType, Error, Result, ensure};

/// Bytes that tensors can share, such as a mapped file.
pub type SharedBytes = Arc<dyn AsRef<[u8]> + Send + Sync>;

/// A row-major array of one [`DType`].
///
/// Cloning is cheap and shares the bytes. An edit gives this handle new bytes and a new version, and
/// leaves every clone as it was.
#[derive(Clone)]
pub struct Tensor {
    shape: Vec<usize>,
    dtype: DType,
    storage: SharedBytes,
    range: Range<usize>,
    version: u64,
}

/// The number of elements in `shape`, or an error if their bytes could not be counted.
pub fn element_count(shape: &[usize]) -> Result<usize> {
    let count = shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size));
    count
        .filter(|&count| count <= usize::MAX / 16)
        .ok_or_else(|| Error::Invalid(format!("shape {shape:?} has too many elements")))
}

impl Tensor {
    /// An `f32` tensor of `values`, which must fill `shape`.
    pub fn new(shape: &[usize], values: &[f32]) -> Result<Self> {
        Self::encoded(shape, DType::F32, values)
    }

    /// A tensor of `values` rounded to `dtype`, one of [`DType::WEIGHTS`].
    pub fn encoded(shape: &[usize], dtype: DType, values: &[f32]) -> Result<Self> {
        dtype.require_weight()?;
        let mut bytes = vec![0; dtype.bytes(values.len())];
        dtype.encode(values, &mut bytes);
        Self::from_bytes(shape, dtype, bytes)
    }

    /// A tensor that takes over little-endian `bytes`.
    pub fn from_bytes(shape: &[usize], dtype: DType, bytes: Vec<u8>) -> Result<Self> {
        let range = 0..bytes.len();
        Self::view(shape, dtype, Arc::new(bytes), range)
    }

    /// A tensor over part of `storage`, without a copy.
    #[doc(hidden)]
    pub fn view(shape: &[usize], dtype: DType, storage: SharedBytes, range: Range<usize>) -> Result<Self> {
        static VERSIONS: AtomicU64 = AtomicU64::new(1);
        let needed = dtype.bytes(element_count(shape)?);
        let given = (*storage).as_ref().get(range.clone()).map_or(0, <[u8]>::len);
        ensure!(
            given == needed && range.len() == needed,
            Invalid,
            "a {dtype} tensor of shape {shape:?} takes {needed} bytes, but {given} were given"
        );
        let version = VERSIONS.fetch_add(1, Ordering::Relaxed);
        Ok(Self { shape: shape.to_vec(), dtype, storage, range, version })
    }

    /// The size of each dimension, outermost first.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// How the elements are stored.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.range.is_empty()
    }

    /// The stored bytes, little-endian.
    pub fn bytes(&self) -> &[u8] {
        &(*self.storage).as_ref()[self.range.clone()]
    }

    /// Equal for two handles only if they hold the same values. It is not kept across processes.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// The elements as `f32`, which is exact for [`DType::WEIGHTS`].
    pub fn to_vec(&self) -> Vec<f32> {
        let mut values = vec![0.0; self.len()];
        self.dtype.decode(self.bytes(), &mut values);
        values
    }

    /// This tensor rounded to `dtype`, one of [`DType::WEIGHTS`].
    pub fn to_dtype(&self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype { Ok(self.clone()) } else { Self::encoded(&self.shape, dtype, &self.to_vec()) }
    }

    /// Changes the elements, which are then rounded to the tensor's dtype.
    pub fn edit(&mut self, change: impl FnOnce(&mut [f32])) -> Result<()> {
        let mut values = self.to_vec();
        change(&mut values);
        *self = Self::encoded(&self.shape, self.dtype, &values)?;
        Ok(())
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({} {:?})", self.dtype, self.shape)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_leaves_clones_alone() {
        let original = Tensor::new(&[2], &[1.0, 2.0]).unwrap();
        let mut edited = original.clone();
        assert_eq!(edited.version(), original.version());
        edited.edit(|values| values[0] = 5.0).unwrap();
        assert_ne!(edited.version(), original.version());
        assert_eq!((original.to_vec(), edited.to_vec()), (vec![1.0, 2.0], vec![5.0, 2.0]));
    }

    #[test]
    fn values_must_fill_the_shape() {
        assert!(Tensor::new(&[2, 2], &[0.0; 3]).unwrap_err().to_string().contains("[2, 2]"));
        assert!(Tensor::new(&[usize::MAX, 2], &[]).unwrap_err().to_string().contains("too many"));
    }
}
