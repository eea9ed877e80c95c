//! neurula's errors as Python's exceptions, with their messages as they are.

use std::io;

use neurula::{Error, Place};
use pyo3::{
    exceptions::{PyFileNotFoundError, PyMemoryError, PyOSError, PyValueError},
    prelude::*,
};
use serde::de::DeserializeOwned;

pub fn exception(error: Error) -> PyErr {
    let message = error.to_string();
    let is_no_file = matches!(&error, Error::At { place: Place::File(path), .. } if !path.exists());
    match error.cause() {
        Error::Memory(_) => PyMemoryError::new_err(message),
        Error::Io(cause) => io::Error::new(cause.kind(), message).into(),
        Error::Missing(_) if is_no_file => PyFileNotFoundError::new_err(message),
        Error::NoGpu(_) | Error::Device(_) | Error::Lost(_) => PyOSError::new_err(message),
        _ => PyValueError::new_err(message),
    }
}

/// The value that a JSON `text` describes. An error has no line, since the user never saw that text.
pub fn parse<T: DeserializeOwned>(what: &str, text: &str) -> neurula::Result<T> {
    let value = serde_json::from_str(text).and_then(serde_json::from_value::<T>);
    value.map_err(|error| Error::Invalid(format!("bad {what}: {error}")))
}
