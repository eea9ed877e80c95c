//! Values that are on their way from a device.
//!
//! A stage does not wait for a read. It returns a [`Pending`], which the caller can poll between other work. Waiting is a
//! loop around that. The CPU has written its values by the time it returns, so its handles are done from the start.

use crate::Result;

/// A backend's side of a [`Pending`].
pub trait Download: Send + Sync {
    /// Whether the values have arrived. It does not wait.
    fn is_ready(&self) -> Result<bool>;

    /// Lets this thread wait until they have.
    fn block(&self) -> Result<()>;

    /// Writes the values, which must have arrived.
    fn write_to(self: Box<Self>, values: &mut [f32]) -> Result<()>;

    /// Shows `read` the device's numbers where they have arrived, part by part.
    fn show(self: Box<Self>, read: &mut dyn FnMut(&[f32])) -> Result<()>;
}

/// The rest of a read. Its methods must get the slice that the read was given.
#[derive(Default)]
#[must_use = "the values are not written before it has been polled or waited for"]
pub struct Pending(Option<Box<dyn Download>>);

impl Pending {
    /// The values have been written already.
    pub const DONE: Self = Self(None);

    /// The values will come from `download`.
    pub fn new(download: impl Download + 'static) -> Self {
        Self(Some(Box::new(download)))
    }

    /// Whether the values have been written.
    #[inline]
    pub fn is_done(&self) -> bool {
        self.0.is_none()
    }

    /// Whether waiting would take time. A read that has failed takes none.
    pub fn is_under_way(&self) -> bool {
        self.0.as_ref().is_some_and(|download| matches!(download.is_ready(), Ok(false)))
    }

    /// Waits until it is no longer under way, and stays as it is if that fails.
    pub fn block(&self) -> Result<()> {
        self.0.as_ref().map_or(Ok(()), |download| download.block())
    }

    /// Writes `values` if they have arrived, and returns whether they are there now. It does not wait.
    pub fn poll(&mut self, values: &mut [f32]) -> Result<bool> {
        if !self.0.as_ref().map_or(Ok(true), |download| download.is_ready())? {
            return Ok(false);
        }
        self.0.take().map_or(Ok(()), |download| download.write_to(values)).map(|()| true)
    }

    /// Waits for `values`, and writes them.
    #[inline]
    pub fn wait(mut self, values: &mut [f32]) -> Result<()> {
        while let Some(download) = &self.0 {
            download.block()?;
            self.poll(values)?;
        }
        Ok(())
    }

    /// Waits for a read that was given no slice, and shows it to `read` without a copy.
    pub fn show(self, read: &mut dyn FnMut(&[f32])) -> Result<()> {
        self.0.map_or(Ok(()), |download| download.block().and_then(|()| download.show(read)))
    }
}

/// A result that will be made of a read. Unlike a [`Pending`], it keeps the values itself.
#[must_use = "the result is not made before it has been waited for"]
pub struct Reading<T> {
    values: Vec<f32>,
    /// The read that fills them from `first` on.
    pending: Pending,
    first: usize,
    finish: Box<dyn FnOnce(Vec<f32>) -> T + Send>,
}

impl Reading<Vec<f32>> {
    /// No values yet, with room for this many.
    pub fn with_capacity(values: usize) -> Self {
        Self::after(Vec::with_capacity(values), (Pending::DONE, 0))
    }

    /// Adds the read that `start` gives with its length. Any earlier one is waited for first, so that a result which is too large for
    /// one trip passes through the memory of just one.
    pub fn then(self, start: impl FnOnce() -> Result<(Pending, usize)>) -> Result<Self> {
        Ok(Self::after(self.wait()?, start()?))
    }

    fn after(mut values: Vec<f32>, (pending, length): (Pending, usize)) -> Self {
        let first = values.len();
        values.resize(first + length, 0.0);
        Self { values, pending, first, finish: Box::new(|values| values) }
    }
}

impl<T: Send + 'static> Reading<T> {
    /// The `result` is there already.
    pub fn done(result: T) -> Self {
        Self { values: Vec::new(), pending: Pending::DONE, first: 0, finish: Box::new(|_| result) }
    }

    /// The same read, with what `convert` makes of the result.
    pub fn map<U>(self, convert: impl FnOnce(T) -> U + Send + 'static) -> Reading<U> {
        let Self { values, pending, first, finish } = self;
        Reading { values, pending, first, finish: Box::new(|values| convert(finish(values))) }
    }

    /// Whether waiting would take no time.
    pub fn is_ready(&self) -> bool {
        !self.pending.is_under_way()
    }

    /// Waits for the result.
    pub fn wait(mut self) -> Result<T> {
        self.pending.wait(&mut self.values[self.first..])?;
        Ok((self.finish)(self.values))
    }
}
