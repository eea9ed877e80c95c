//! Numbers as spreadsheets write them: with a decimal point or a decimal comma, and perhaps with their thousands in groups.

use serde::Deserialize;

/// These group thousands with either decimal mark: three kinds of space, and two of apostrophe.
const SEPARATORS: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '’'];

/// What stands between the whole part of a number and its fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum DecimalMark {
    /// As in `1,234.5`.
    #[serde(rename = ".")]
    Point,
    /// As in `1.234,5`.
    #[serde(rename = ",")]
    Comma,
}

impl DecimalMark {
    pub(super) fn character(self) -> char {
        if self == Self::Point { '.' } else { ',' }
    }

    pub(super) fn other(self) -> Self {
        if self == Self::Point { Self::Comma } else { Self::Point }
    }
}

/// Reads the numbers of one file.
pub struct Numerals {
    pub(super) mark: DecimalMark,
    /// The last cell as Rust writes numbers, kept for its memory.
    plain: String,
}

impl Numerals {
    pub fn new(mark: DecimalMark) -> Self {
        Self { mark, plain: String::new() }
    }

    /// There is none unless it is a finite number, or a spreadsheet's `TRUE` or `FALSE`.
    pub fn read(&mut self, cell: &str) -> Option<f64> {
        let direct =
            cell.parse::<f64>().ok().filter(|_| self.mark == DecimalMark::Point || !cell.contains('.'));
        let truth =
            || ["false", "true"].iter().position(|word| word.eq_ignore_ascii_case(cell)).map(|at| at as f64);
        direct.or_else(|| self.rewritten(cell)).or_else(truth).filter(|number| number.is_finite())
    }

    /// The `cell` with a decimal point, if it is a number of a file with decimal commas.
    pub fn with_point(&mut self, cell: &str) -> String {
        let is_marked = self.mark == DecimalMark::Comma && cell.contains([',', '.']);
        if is_marked && self.rewritten(cell).is_some() { self.plain.clone() } else { cell.into() }
    }

    fn rewritten(&mut self, cell: &str) -> Option<f64> {
        let (sign, digits) = match cell.strip_prefix(['-', '−']) {
            Some(digits) => ("-", digits),
            None => ("", cell.strip_prefix('+').unwrap_or(cell)),
        };
        let (whole, fraction) =
            digits.split_at(digits.find([self.mark.character(), 'e', 'E']).unwrap_or(digits.len()));
        let separator = self.mark.other().character();
        let mut groups = whole.split(|own| own == separator || SEPARATORS.contains(&own));
        let first = groups.next().filter(|first| !first.starts_with(['+', '-']))?;
        self.plain.clear();
        self.plain.extend([sign, first]);
        for group in groups {
            if group.len() != 3 || !(1..=3).contains(&first.len()) || first.starts_with('0') {
                return None;
            }
            self.plain.push_str(group);
        }
        match fraction.strip_prefix(self.mark.character()) {
            Some(rest) => self.plain.extend([".", rest]),
            None => self.plain.push_str(fraction),
        }
        self.plain.parse().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_is_read_only_as_its_mark_allows() {
        for (cell, with_point, with_comma) in [
            ("12", Some(12.0), Some(12.0)),
            ("-1.5", Some(-1.5), None),
            ("−1,5E-2", None, Some(-0.015)),
            ("1,234", Some(1234.0), Some(1.234)),
            ("0,234", None, Some(0.234)),
            ("1234,567", None, Some(1234.567)),
            ("1.234.567,5", None, Some(1_234_567.5)),
            ("+1'234.5", Some(1234.5), None),
            ("1\u{202f}234,5", None, Some(1234.5)),
            ("TRUE", Some(1.0), Some(1.0)),
        ] {
            let read = |mark| Numerals::new(mark).read(cell);
            assert_eq!(
                [DecimalMark::Point, DecimalMark::Comma].map(read),
                [with_point, with_comma],
                "{cell}"
            );
        }
        for cell in ["", "-", "NaN", "inf", "1,2,3", "01.02.2024", "1 2", "5%", "+-1", "1,5.5", "e5"] {
            assert_eq!(
                [DecimalMark::Point, DecimalMark::Comma].map(|mark| Numerals::new(mark).read(cell)),
                [None; 2],
                "{cell}"
            );
        }
    }
}
