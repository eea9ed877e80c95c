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

/// A result that will be made of some reads. Unlike a [`Pending`], it keeps their values itself.
#[must_use = "the result is not made before it has been waited for"]
pub struct Reading<T> {
    /// Each with the number of its values.
    reads: Vec<(Pending, usize)>,
    finish: Box<dyn FnOnce(Vec<Vec<f32>>) -> T + Send>,
}

impl<T: Send + 'static> Reading<T> {
    /// The `result` is there already.
    pub fn done(result: T) -> Self {
        Self::new(Vec::new(), |_| result)
    }

    /// `finish` will get the values of each of the `reads`, which come with their lengths.
    pub fn new(
        reads: Vec<(Pending, usize)>,
        finish: impl FnOnce(Vec<Vec<f32>>) -> T + Send + 'static,
    ) -> Self {
        Self { reads, finish: Box::new(finish) }
    }

    /// The same reads, with what `then` makes of the result.
    pub fn map<U: Send + 'static>(self, then: impl FnOnce(T) -> U + Send + 'static) -> Reading<U> {
        let finish = self.finish;
        Reading::new(self.reads, |parts| then(finish(parts)))
    }

    /// Whether waiting would take no time.
    pub fn is_ready(&self) -> bool {
        !self.reads.iter().any(|(read, _)| read.is_under_way())
    }

    /// Waits for the result.
    pub fn wait(self) -> Result<T> {
        let arrived = |(read, length): (Pending, usize)| {
            let mut values = vec![0.0; length];
            read.wait(&mut values).map(|()| values)
        };
        self.reads.into_iter().map(arrived).collect::<Result<_>>().map(self.finish)
    }
}
