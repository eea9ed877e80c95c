//! Text for the terminal.
//!
//! It has the aligned tables and the formats of numbers that the commands share. Names come from files that may be
//! untrusted, so control characters and those that change the direction of text are escaped in every cell.

use std::io::{Result, Write};

/// Names come from files, so control characters in them must not reach the terminal.
pub fn printable(text: &str) -> String {
    let mut printable = String::with_capacity(text.len());
    for c in text.chars() {
        // The others reverse the direction of the text, or break its line.
        if (c.is_control() && c != '\n') || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            printable.extend(c.escape_default())
        } else {
            printable.push(c)
        }
    }
    printable
}

/// The same on one line.
pub fn line(text: &str) -> String {
    printable(text).replace('\n', "\\n")
}

/// With three digits that count.
pub fn figure(value: f64) -> String {
    crate::figures::significant(value, 3)
}

/// Such as `1,234,567`.
pub fn grouped(number: usize) -> String {
    let digits = number.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// Such as `576 × 192`.
pub fn shape(shape: &[usize]) -> String {
    if shape.is_empty() {
        "scalar".to_owned()
    } else {
        shape.iter().map(usize::to_string).collect::<Vec<_>>().join(" × ")
    }
}

/// Writes aligned columns. The first `left` are set to the left and the others to the right.
pub fn write<const N: usize>(
    out: &mut dyn Write,
    header: [&str; N],
    left: usize,
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<()> {
    let rows = std::iter::once(header.map(String::from)).chain(rows);
    let rows: Vec<_> = rows.map(|row| row.map(|cell| line(&cell))).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    for row in rows {
        let pad = |(column, cell): (usize, &String)| {
            let width = widths[column].min(120);
            if column < left { format!("{cell:<width$}") } else { format!("{cell:>width$}") }
        };
        writeln!(out, "{}", row.iter().enumerate().map(pad).collect::<Vec<_>>().join("  ").trim_end())?;
    }
    Ok(())
}
