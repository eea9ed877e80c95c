//! The one error type of the project.
//!
//! A variant says what kind of failure it is, and its message gives the particulars. On the way up, `Context` wraps it
//! in places such as a file, a layer and a tensor, which print as prefixes. To tell kinds apart, match on
//! `Error::cause`.

use std::{
    fmt, io,
    path::{Path, PathBuf},
    sync::Arc,
};

/// A result whose error is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, wrapped in the places where it did. [`Error::cause`] gives the innermost error.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An error in a named file, network, layer, tensor or agent.
    #[error("{place}: {inner}")]
    #[non_exhaustive]
    At {
        /// Where it happened.
        place: Place,
        /// What happened there.
        inner: Box<Error>,
    },
    /// Two sizes that must agree do not.
    #[error("{what} has shape {found:?}, expected {expected:?}")]
    #[non_exhaustive]
    Shape {
        /// The thing with the wrong shape.
        what: String,
        /// The shape it must have.
        expected: Vec<usize>,
        /// The shape it has.
        found: Vec<usize>,
    },
    /// Something that is needed is not there.
    #[error("{0}")]
    Missing(String),
    /// A value is out of range, or a request makes no sense.
    #[error("{0}")]
    Invalid(String),
    /// The input is sound, but asks for something that neurula cannot do.
    #[error("{0}")]
    Unsupported(String),
    /// A file is not what its name says, or is damaged.
    #[error("{0}")]
    Format(String),
    /// A GPU is required and none can be used.
    #[error("no GPU is available: {0}")]
    NoGpu(String),
    /// The work does not fit a device, or the device failed.
    #[error("{0}")]
    Device(String),
    /// The work would take more of the host's memory than there is.
    #[error("{0}")]
    Memory(String),
    /// The GPU was reset or destroyed.
    #[error("{0}")]
    Lost(String),
    /// The operating system or the network refused.
    #[error("{0}")]
    Io(Arc<io::Error>),
}

/// Where an [`Error`] happened.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Place {
    /// A file, folder or hub id.
    File(PathBuf),
    /// A network, by name or entity.
    Network(String),
    /// A layer, by name.
    Layer(String),
    /// A tensor, by name.
    Tensor(String),
    /// An agent, by name or entity.
    Agent(String),
}

impl Error {
    /// An [`Error::Shape`].
    pub fn shape(what: impl Into<String>, expected: &[usize], found: &[usize]) -> Self {
        Self::Shape { what: what.into(), expected: expected.to_vec(), found: found.to_vec() }
    }

    /// Says where this error happened.
    pub fn at(self, place: Place) -> Self {
        Self::At { place, inner: Box::new(self) }
    }

    /// The error without the places around it.
    pub fn cause(&self) -> &Self {
        match self {
            Self::At { inner, .. } => inner.cause(),
            other => other,
        }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Io(Arc::new(error))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => write!(f, "{}", path.display()),
            Self::Network(name) => write!(f, "network {name}"),
            Self::Layer(name) => write!(f, "layer `{name}`"),
            Self::Tensor(name) => write!(f, "tensor `{name}`"),
            Self::Agent(name) => write!(f, "agent {name}"),
        }
    }
}

/// Fails unless `what`, a file or a value, has a version of its format from 1 to the `newest`.
pub fn require_version(what: &str, found: u64, newest: u32) -> Result<()> {
    crate::ensure!(
        (1..=u64::from(newest)).contains(&found),
        Unsupported,
        "{what} has format version {found}, and this neurula reads up to {newest}; upgrade neurula"
    );
    Ok(())
}

/// Adds a [`Place`] to the error of a result.
pub trait Context<T>: Sized {
    /// Says where the error happened.
    fn at(self, place: impl FnOnce() -> Place) -> Result<T>;

    /// Says which file the error is about.
    fn in_file(self, path: impl AsRef<Path>) -> Result<T> {
        self.at(|| Place::File(path.as_ref().to_owned()))
    }
}

impl<T, E: Into<Error>> Context<T> for Result<T, E> {
    fn at(self, place: impl FnOnce() -> Place) -> Result<T> {
        self.map_err(|error| error.into().at(place()))
    }
}

/// Returns the given [`Error`] variant with a formatted message unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $variant:ident, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::Error::$variant(format!($($message)+)));
        }
    };
}
