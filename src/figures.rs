//! Numbers as people read them.
//!
//! Findings and the command's tables round to significant digits, since their values range over many powers of ten.

/// With `digits` that count, and no needless zeros.
pub fn significant(number: f64, digits: usize) -> String {
    let rounded: f64 = format!("{number:.*e}", digits - 1).parse().unwrap_or(number);
    if rounded == 0.0 || (1e-4..1e7).contains(&rounded.abs()) {
        format!("{rounded}")
    } else {
        format!("{rounded:e}")
    }
}
