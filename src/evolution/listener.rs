//! How long work hears of Ctrl-C.
//!
//! Python tells of a signal only when it is asked, on its own thread. So a run asks its task between the parts of whatever may
//! take seconds, and fails if that has been interrupted.

use std::{fs::File, io, io::Write, path::Path, thread};

use super::{Task, task::Pace};
use crate::{Result, files::write_atomically};

/// The bytes that are copied or written at a time.
pub const CHUNK: usize = 32 << 20;

/// Whether work has failed because it was given up on Ctrl-C, as that of a simulator in Python is.
#[cfg(feature = "csv")]
pub fn is_interruption(error: &crate::Error) -> bool {
    matches!(error.cause(), crate::Error::Io(cause) if cause.kind() == io::ErrorKind::Interrupted)
}

/// It asks this task. The default never hears anything.
#[derive(Clone, Copy, Default)]
pub struct Listener<'a>(Option<&'a dyn Task>);

impl<'a> Listener<'a> {
    /// Only an external task hears anything.
    pub fn of(task: &'a dyn Task) -> Self {
        Self(matches!(task.pace(), Pace::External { .. }).then_some(task))
    }

    pub fn is_deaf(self) -> bool {
        self.0.is_none()
    }

    /// Once it has failed, it always does.
    pub fn heed(self) -> Result<()> {
        match self.0.is_some_and(Task::is_interrupted) {
            true => Err(io::Error::from(io::ErrorKind::Interrupted).into()),
            false => Ok(()),
        }
    }

    /// Writes a file atomically. After an interruption the old one stays.
    pub fn write(self, path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        if self.is_deaf() {
            return write_atomically(path, |file| write(file));
        }
        let mut open = Vec::new();
        let written = write_atomically(path, |file| {
            // Windows may refuse to replace a file that is open.
            if cfg!(unix) {
                open.extend([file.try_clone(), File::open(path)].into_iter().flatten());
            }
            write(&mut Chunks { file, listener: self, room: CHUNK })
        });
        // One of the two has been removed. A disk frees it when it is closed, and can take a second for a gigabyte.
        thread::Builder::new().spawn(|| drop(open)).ok();
        written.or_else(|error| self.heed().and(Err(error)))
    }
}

/// A file that goes to the disk in chunks, since one wait for all of it could not be interrupted.
struct Chunks<'a> {
    file: &'a mut File,
    listener: Listener<'a>,
    /// What is left of the current chunk.
    room: usize,
}

impl Write for Chunks<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.room == 0 {
            self.file.sync_data()?;
            // A write that fails as `Interrupted` would be tried again.
            self.listener.heed().map_err(io::Error::other)?;
            self.room = CHUNK;
        }
        self.file.write(&bytes[..bytes.len().min(self.room)]).inspect(|written| self.room -= written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
