//! The data of a comparison's web page. The page draws it by itself.
//!
//! The report goes into page.html as JSON, along with its sentences, so the page words its findings as the terminal
//! does. Each picture's map is reduced to one character a cell, which keeps the file small.

use std::{io::Write, path::Path};

use serde_json::json;

use super::{Behaviour, Group, Picture, Report, TensorDiff};
use crate::{Result, files};

/// The line of page.html by which a page of any release is known.
const TITLE: &str = "<title>What changed</title>";

/// A [`Report`] as one HTML file that needs no network: a heat map, a table to sort and, if the comparison made
/// [pictures](super::Comparison::pictures), a histogram and a map for each tensor.
#[must_use]
pub struct Page<'a> {
    report: &'a Report,
    names: [&'a str; 2],
    behaviour: Option<&'a Behaviour>,
    notes: Vec<String>,
}

neurula_tensor::debug_fields!(Page<'_>);

impl<'a> Page<'a> {
    /// `a` and `b` say what was compared.
    pub fn new(report: &'a Report, a: &'a str, b: &'a str) -> Self {
        Self { report, names: [a, b], behaviour: None, notes: Vec::new() }
    }

    /// Also shows how the two behave.
    pub fn behaviour(self, behaviour: impl Into<Option<&'a Behaviour>>) -> Self {
        Self { behaviour: behaviour.into(), ..self }
    }

    /// Puts the lines of these texts before the findings.
    #[cfg(feature = "cli")]
    pub(crate) fn notes(self, texts: impl Iterator<Item = String>) -> Self {
        Self {
            notes: texts.flat_map(|text| Vec::from_iter(text.lines().map(String::from))).collect(),
            ..self
        }
    }

    /// The page's text.
    pub fn html(&self) -> String {
        let Self { report, names, behaviour, ref notes } = *self;
        let extra = |tensor: &TensorDiff| json!({ "size": tensor.distance.size(), "picture": tensor.picture.as_ref().map(brief) });
        let size = |group: &Group| group.distance.size();
        let options = notes.iter().cloned().chain(report.options.iter().map(ToString::to_string));
        let data = json!({
            "names": names,
            "verdict": report.to_string(),
            "sentences": Vec::from_iter(options.chain(report.findings.iter().map(ToString::to_string))),
            "extras": Vec::from_iter(report.tensors.iter().map(extra)),
            "sizes": ([&report.layers, &report.kinds].map(|groups| Vec::from_iter(groups.iter().map(size)))),
            "report": report,
            "behaviour": behaviour,
        });
        files::fill_page(include_str!("page.html"), &data)
    }

    /// Fails if `path` holds anything but an earlier page.
    pub(crate) fn require_replaceable(path: &Path) -> Result<()> {
        let is_page = |bytes: &[u8]| String::from_utf8_lossy(&bytes[..bytes.len().min(512)]).contains(TITLE);
        files::require_replaceable(path, "a page of an earlier comparison", is_page)
    }

    /// Writes it atomically. It replaces no file but an earlier page.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        Self::write(path.as_ref(), &self.html())
    }

    /// The same for the `html` of any comparison.
    pub(super) fn write(path: &Path, html: &str) -> Result<()> {
        Self::require_replaceable(path)?;
        files::write_atomically(path, |file| file.write_all(html.as_bytes()))
    }
}

/// Each cell of the map is a character: `!` if it is not finite, `.` for no change, and `a` to `z` up to the peak.
fn brief(Picture { histogram, reach, map, .. }: &Picture) -> serde_json::Value {
    let peak = map.iter().copied().fold(0.0, f32::max);
    let level = |&value: &f32| match value {
        0.0 => '.',
        _ if value.is_nan() => '!',
        _ => char::from(b'a' + (25.0 * (value / peak)).round() as u8),
    };
    json!({ "histogram": histogram, "reach": reach, "peak": peak, "across": map.ncols(), "map": String::from_iter(map.iter().map(level)) })
}
