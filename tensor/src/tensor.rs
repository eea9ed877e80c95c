//! Versioned, copy-on-write tensors.
//!
//! A `Tensor` is stored data on the host, and has no arithmetic. Its bytes may be its own, part of a mapped file, or
//! derived from another tensor's when they are read. The version shows whether weights have changed without their bytes
//! being compared.

use std::{
    borrow::Cow,
    fmt,
    ops::Range,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering},
    },
};

use rayon::prelude::*;

use crate::{DType, DTypeInternals, Error, Result, ensure};

const LARGEST_HALF: f32 = half::f16::MAX.to_f32_const();

/// Bytes that tensors can share, such as a mapped file.
pub type SharedBytes = Arc<dyn Bytes>;

/// The owner of [`SharedBytes`].
pub trait Bytes: Send + Sync {
    /// All of them.
    fn as_slice(&self) -> &[u8];

    /// Fails if they lie in a file that another program has rewritten since it was opened.
    fn require_unchanged(&self) -> Result<()> {
        Ok(())
    }
}

impl<T: AsRef<[u8]> + Send + Sync> Bytes for T {
    fn as_slice(&self) -> &[u8] {
        self.as_ref()
    }
}

/// A row-major array of one [`DType`].
///
/// Cloning is cheap and shares the bytes. An edit gives this handle new bytes and a new version, and
/// leaves every clone as it was.
#[derive(Clone)]
pub struct Tensor {
    shape: Arc<[usize]>,
    dtype: DType,
    origin: DType,
    storage: Storage,
    version: u64,
}

#[derive(Clone)]
enum Storage {
    Shared(SharedBytes, Range<usize>),
    Derived(Arc<Derived>),
}

/// Bytes that are made from another tensor's when they are needed.
struct Derived {
    make: Box<dyn Fn() -> Vec<u8> + Send + Sync>,
    /// The tensors that `make` reads.
    sources: Vec<Tensor>,
    kept: OnceLock<Vec<u8>>,
    is_computed: bool,
}

fn require_blocks(shape: &[usize], dtype: DType) -> Result<()> {
    let length = dtype.block_length();
    // Types of less than a byte are packed across rows.
    let packed = if dtype.is_quantized() { *shape.last().unwrap_or(&1) } else { element_count(shape)? };
    ensure!(
        packed.is_multiple_of(length),
        Invalid,
        "the rows of shape {shape:?} are not whole {dtype} blocks of {length}"
    );
    Ok(())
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

    /// A tensor of `values` rounded to `dtype`, one of [`DType::WEIGHTS`], or quantised to one of
    /// [`DType::QUANTIZED`]. In f16, a finite value stops at the largest finite one.
    pub fn encoded(shape: &[usize], dtype: DType, values: &[f32]) -> Result<Self> {
        /// The values that one thread quantises at a time.
        const PART: usize = 1 << 14;
        dtype.require_weight()?;
        require_blocks(shape, dtype)?;
        let count = values.len();
        ensure!(count == element_count(shape)?, Invalid, "{count} values do not fill the shape {shape:?}");
        let mut bytes = vec![0; dtype.bytes(count)];
        if dtype.is_quantized() {
            if let Some(value) = values.iter().find(|value| value.is_nan() || value.abs() > LARGEST_HALF) {
                return Err(Error::Invalid(format!("{value} cannot be quantised: {dtype} has f16 scales")));
            }
            let parts = values.par_chunks(PART).zip(bytes.par_chunks_mut(dtype.bytes(PART)));
            parts.for_each(|(values, bytes)| dtype.encode(values, bytes));
        } else {
            dtype.encode(values, &mut bytes);
        }
        Self::from_bytes(shape, dtype, bytes)
    }

    /// A tensor that takes over little-endian `bytes`.
    pub fn from_bytes(shape: &[usize], dtype: DType, bytes: Vec<u8>) -> Result<Self> {
        let range = 0..bytes.len();
        Self::view(shape, dtype, Arc::new(bytes), range)
    }

    fn stored(shape: &[usize], dtype: DType, storage: Storage) -> Self {
        static VERSIONS: AtomicU64 = AtomicU64::new(1);
        Self {
            shape: shape.into(),
            dtype,
            origin: dtype,
            storage,
            version: VERSIONS.fetch_add(1, Ordering::Relaxed),
        }
    }

    /// The same elements in another shape, without a copy.
    pub fn reshaped(&self, shape: &[usize]) -> Result<Self> {
        require_blocks(shape, self.dtype)?;
        let fits = element_count(shape)? == self.len();
        ensure!(fits, Invalid, "shape {:?} cannot become {shape:?}", self.shape);
        Ok(Self::stored(shape, self.dtype, self.storage.clone()))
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
        self.shape.contains(&0)
    }

    /// The number of bytes, which this does not read.
    pub fn byte_len(&self) -> usize {
        self.dtype.bytes(self.len())
    }

    /// The stored bytes, little-endian.
    pub fn bytes(&self) -> &[u8] {
        match &self.storage {
            Storage::Shared(bytes, range) => &(**bytes).as_slice()[range.clone()],
            Storage::Derived(derived) => derived.kept.get_or_init(&derived.make),
        }
    }

    /// The elements as `f32`, which is exact for every dtype that layers run on.
    pub fn to_vec(&self) -> Vec<f32> {
        let mut values = vec![0.0; self.len()];
        self.dtype.decode(&self.contents(), &mut values);
        values
    }

    /// This tensor rounded or quantised to `dtype`, as by [`Tensor::encoded`]. A number that is too large for it is an
    /// error.
    ///
    /// ```
    /// # use neurula_tensor::{DType, Tensor};
    /// let packed = Tensor::new(&[2, 32], &[0.5; 64])?.to_dtype(DType::Q4_0)?;
    /// assert_eq!((packed.byte_len(), packed.to_vec()[0]), (36, 0.5));
    /// # Ok::<(), neurula_tensor::Error>(())
    /// ```
    pub fn to_dtype(&self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype {
            return Ok(self.clone());
        }
        self.require_unchanged()?;
        let values = self.to_vec();
        let overflows = |value: &&f32| value.is_finite() && value.abs() > LARGEST_HALF;
        match (dtype == DType::F16).then(|| values.iter().find(overflows)).flatten() {
            Some(value) => Err(Error::Invalid(format!("{value} is too large for f16; bf16 has room for it"))),
            None => Self::encoded(&self.shape, dtype, &values),
        }
    }

    /// Changes the elements, which are then rounded to the tensor's dtype.
    pub fn edit(&mut self, change: impl FnOnce(&mut [f32])) -> Result<()> {
        self.require_unchanged()?;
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

/// What neurula's other crates need of a [`Tensor`], and its users do not.
pub trait TensorInternals: Sized {
    /// A tensor over part of `storage`, without a copy.
    fn view(shape: &[usize], dtype: DType, storage: SharedBytes, range: Range<usize>) -> Result<Self>;

    /// A tensor whose bytes `make` provides from `sources` when they are needed. They must fill the shape.
    fn derived(
        shape: &[usize],
        dtype: DType,
        sources: Vec<Self>,
        make: impl Fn() -> Vec<u8> + Send + Sync + 'static,
    ) -> Self;

    /// `function` of each element, in f32, when it is read.
    fn computed(self, function: fn(f32) -> f32) -> Self;

    /// Whether its values went through [`Tensor::computed`], and so carry the error of that arithmetic.
    fn is_computed(&self) -> bool;

    /// The part at `index` of the first dimension, which must not be the only one.
    fn part(&self, index: usize) -> Self;

    /// A matrix transposed when it is read, or any other tensor as it is. Blocks run along rows, so a quantised
    /// matrix becomes f32.
    fn transposed(self) -> Self;

    /// The quantised matrix of which it is the transpose, if it is one's.
    fn quantized_source(&self) -> Option<&Self>;

    /// The dtype that its values were rounded to, which is another than its own if they had to be widened.
    fn origin(&self) -> DType;

    /// As [`Tensor::bytes`], for one use: bytes that had to be made are not kept.
    fn contents(&self) -> Cow<'_, [u8]>;

    /// Fails if the values come from a mapped file that has been rewritten, and so are no longer those that were
    /// loaded. Whatever keeps or stores the values calls it.
    fn require_unchanged(&self) -> Result<()>;

    /// Equal for two handles only if they hold the same values. It is not kept across processes.
    fn version(&self) -> u64;
}

impl TensorInternals for Tensor {
    fn view(shape: &[usize], dtype: DType, storage: SharedBytes, range: Range<usize>) -> Result<Self> {
        require_blocks(shape, dtype)?;
        let needed = dtype.bytes(element_count(shape)?);
        let given = (*storage).as_slice().get(range.clone()).map_or(0, <[u8]>::len);
        ensure!(
            given == needed && range.len() == needed,
            Invalid,
            "a {dtype} tensor of shape {shape:?} takes {needed} bytes, but {given} were given"
        );
        Ok(Self::stored(shape, dtype, Storage::Shared(storage, range)))
    }

    fn derived(
        shape: &[usize],
        dtype: DType,
        sources: Vec<Self>,
        make: impl Fn() -> Vec<u8> + Send + Sync + 'static,
    ) -> Self {
        let derived = Derived { make: Box::new(make), sources, kept: OnceLock::new(), is_computed: false };
        Self::stored(shape, dtype, Storage::Derived(Arc::new(derived)))
    }

    fn computed(self, function: fn(f32) -> f32) -> Self {
        let (shape, sources) = (self.shape.clone(), vec![self.clone()]);
        let make = move || self.to_vec().into_iter().flat_map(|x| function(x).to_le_bytes()).collect();
        let derived = Derived { make: Box::new(make), sources, kept: OnceLock::new(), is_computed: true };
        Self::stored(&shape, DType::F32, Storage::Derived(Arc::new(derived)))
    }

    fn is_computed(&self) -> bool {
        matches!(&self.storage, Storage::Derived(derived) if derived.is_computed)
    }

    fn part(&self, index: usize) -> Self {
        let (shape, size) = (&self.shape[1..], self.byte_len() / self.shape[0]);
        match self.storage.clone() {
            Storage::Shared(bytes, range) => {
                let start = range.start + index * size;
                Self::stored(shape, self.dtype, Storage::Shared(bytes, start..start + size))
            }
            Storage::Derived(_) => {
                let whole = self.clone();
                let make = move || whole.bytes()[index * size..][..size].to_vec();
                Self::derived(shape, self.dtype, vec![self.clone()], make)
            }
        }
    }

    fn transposed(self) -> Self {
        let &[rows, columns] = self.shape() else { return self };
        let dtype = if DType::WEIGHTS.contains(&self.dtype) { self.dtype } else { DType::F32 };
        let (origin, sources) = (self.origin, vec![self.clone()]);
        let make = move || {
            let widened = || Self::new(&self.shape, &self.to_vec()).expect("the values fill their own shape");
            let source = if dtype == self.dtype { self.clone() } else { widened() };
            let mut bytes = vec![0; source.byte_len()];
            dtype.transpose(&source.contents(), &mut bytes, [rows, columns], [columns, rows]);
            bytes
        };
        Self { origin, ..Self::derived(&[columns, rows], dtype, sources, make) }
    }

    fn quantized_source(&self) -> Option<&Self> {
        let Storage::Derived(derived) = &self.storage else { return None };
        derived.sources.first().filter(|source| self.origin != self.dtype && source.dtype == self.origin)
    }

    fn origin(&self) -> DType {
        self.origin
    }

    fn contents(&self) -> Cow<'_, [u8]> {
        match &self.storage {
            Storage::Derived(derived) if derived.kept.get().is_none() => (derived.make)().into(),
            _ => self.bytes().into(),
        }
    }

    fn require_unchanged(&self) -> Result<()> {
        match &self.storage {
            Storage::Shared(bytes, _) => (**bytes).require_unchanged(),
            Storage::Derived(derived) => derived.sources.iter().try_for_each(Self::require_unchanged),
        }
    }

    fn version(&self) -> u64 {
        self.version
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
