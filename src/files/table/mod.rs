//! CSV files, as spreadsheets save them and read them.
//!
//! The reader knows a column that it is looking for, and the widest row that has it is the header. That also settles the delimiter,
//! and passes over a title. Empty rows and spaces around a cell do not count. Every error has a line and a column.

mod numbers;

use std::{borrow::Cow, cell::OnceCell, cmp::Reverse};

use csv::{ReaderBuilder, StringRecord};
use neurula_tensor::{Error, Result};

pub use self::numbers::{DecimalMark, Numerals};

const DELIMITERS: [u8; 3] = *b",;\t";
/// The rows among which the header must be.
const MAX_TITLE_ROWS: usize = 100;
/// The characters of a cell that an error quotes, and the names that it lists.
const QUOTED: usize = 40;
const LISTED: usize = 12;

pub struct Table<'a> {
    text: &'a str,
    delimiter: u8,
    /// The header's cells, up to the last that is not empty.
    pub names: Vec<String>,
    /// The first column with each name, and with each name in lower case.
    columns: OnceCell<[foldhash::HashMap<String, usize>; 2]>,
    /// Where in the text the header starts, and where the rows do.
    header_start: usize,
    body_start: usize,
}

/// One that is not empty.
pub struct Row<'a> {
    table: &'a Table<'a>,
    record: &'a StringRecord,
    start: usize,
}

fn reader(text: &str, delimiter: u8) -> csv::Reader<&[u8]> {
    ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(text.as_bytes())
}

/// Reads the next record, and returns where it starts.
fn next(reader: &mut csv::Reader<&[u8]>, record: &mut StringRecord) -> Option<usize> {
    let start = reader.position().byte() as usize;
    reader
        .read_record(record)
        .expect("text in memory is UTF-8, and its rows may have any length")
        .then_some(start)
}

/// As an error shows a cell.
pub fn quoted(cell: &str) -> String {
    let end = cell.char_indices().nth(QUOTED).map_or(cell.len(), |(at, _)| at);
    format!("`{}{}`", &cell[..end], if end < cell.len() { "…" } else { "" })
}

/// A cell that no spreadsheet takes for a formula.
pub fn inert(text: &str) -> Cow<'_, str> {
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']) && text.parse::<f64>().is_err();
    if is_formula || text.starts_with(['\t', '\r']) { format!("'{text}").into() } else { text.into() }
}

impl<'a> Table<'a> {
    /// Each of the first rows with each delimiter, as if it were the header.
    fn candidates(text: &'a str) -> impl Iterator<Item = Self> {
        DELIMITERS.into_iter().flat_map(move |delimiter| {
            let (mut reader, mut record) = (reader(text, delimiter), StringRecord::new());
            let candidate = move || {
                let header_start = next(&mut reader, &mut record)?;
                let mut names = Vec::from_iter(record.iter().map(|name| name.trim().to_owned()));
                while names.pop_if(|name| name.is_empty()).is_some() {}
                Some(Self {
                    text,
                    delimiter,
                    names,
                    columns: OnceCell::new(),
                    header_start,
                    body_start: reader.position().byte() as usize,
                })
            };
            std::iter::from_fn(candidate).take(MAX_TITLE_ROWS)
        })
    }

    /// The table under the widest row that `is_header`. Otherwise the error says that it `lacks` something, and what it has.
    pub fn find(
        text: &'a str,
        is_header: impl Fn(&Self) -> bool,
        lacks: impl FnOnce(&Self) -> String,
    ) -> Result<Self> {
        let widest = |table: &Self| (Reverse(table.names.len()), table.header_start);
        if let Some(table) = Self::candidates(text).filter(is_header).min_by_key(widest) {
            return Ok(table);
        }
        let words =
            |table: &Self| table.names.iter().filter(|name| name.contains(char::is_alphabetic)).count();
        let likeliest =
            Self::candidates(text).min_by_key(|table| (Reverse(words(table)), table.header_start));
        let likeliest = likeliest.ok_or_else(|| Error::Format("the file is empty".into()))?;
        let mut names = Vec::from_iter(likeliest.names.iter().take(LISTED).map(|name| quoted(name)));
        names.extend((likeliest.names.len() > LISTED).then(|| "…".into()));
        let line = likeliest.line(likeliest.header_start);
        Err(Error::Missing(format!("{}; line {line} has {}", lacks(&likeliest), names.join(", "))))
    }

    /// That of the record which the reader began at `start`, and so after any empty lines there.
    fn line(&self, start: usize) -> usize {
        let before =
            &self.text[..self.text.len() - self.text[start..].trim_start_matches(['\r', '\n']).len()];
        1 + before.matches(['\r', '\n']).count() - before.matches("\r\n").count()
    }

    fn refusal(&self, start: usize, column: usize, cause: &str) -> Error {
        let name = self.names.get(column).filter(|name| !name.is_empty());
        let name = name.map(|name| format!(" ({})", quoted(name))).unwrap_or_default();
        Error::Format(format!("line {}, column {}{name}: {cause}", self.line(start), column + 1))
    }

    /// An error about a cell of the header.
    pub fn refuse_name(&self, column: usize, cause: &str) -> Error {
        self.refusal(self.header_start, column, cause)
    }

    /// The column with this `name`, or else with that name in another letter case.
    pub fn column(&self, name: &str) -> Option<usize> {
        let index = |key: fn(&str) -> String| {
            self.names.iter().enumerate().rev().map(|(column, name)| (key(name), column)).collect()
        };
        let [exact, lower] = self.columns.get_or_init(|| [index(str::to_owned), index(str::to_lowercase)]);
        exact.get(name).or_else(|| lower.get(&name.to_lowercase())).copied()
    }

    /// Fails if another column has the name of one of these.
    pub fn require_unique(&self, columns: &[usize]) -> Result<()> {
        let last = foldhash::HashMap::from_iter(self.names.iter().zip(0..));
        let first = foldhash::HashMap::from_iter(
            self.names.iter().enumerate().rev().map(|(column, name)| (name, column)),
        );
        match columns.iter().map(|&column| &self.names[column]).find(|name| first[name] != last[name]) {
            Some(name) => {
                Err(self.refuse_name(last[name], &format!("column {} has the same name", first[name] + 1)))
            }
            None => Ok(()),
        }
    }

    /// Shows `visit` each row, until it returns something.
    pub fn find_row<T>(&self, mut visit: impl FnMut(&Row<'_>) -> Result<Option<T>>) -> Result<Option<T>> {
        let (mut reader, mut record) =
            (reader(&self.text[self.body_start..], self.delimiter), StringRecord::new());
        while let Some(start) = next(&mut reader, &mut record) {
            let row = Row { table: self, record: &record, start: self.body_start + start };
            row.require_closed_quotes(self.body_start + reader.position().byte() as usize)?;
            if let Some(column) =
                (self.names.len()..record.len()).find(|&column| !row.cell(column).is_empty())
            {
                let advice = if self.delimiter == b',' { "; a cell with a comma needs quotes" } else { "" };
                return Err(row.refuse(
                    column,
                    &format!("the header has no name for {}{advice}", quoted(row.cell(column))),
                ));
            }
            if record.iter().any(|cell| !cell.trim().is_empty())
                && let Some(found) = visit(&row)?
            {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    pub fn for_each_row(&self, mut visit: impl FnMut(&Row<'_>) -> Result<()>) -> Result<()> {
        self.find_row(|row| visit(row).map(|()| None::<()>)).map(drop)
    }

    /// How the numbers in these `columns` are written. Unless the decimal mark is `given`, the first cell that can be read in
    /// only one way decides.
    pub fn numerals(&self, columns: &[usize], given: Option<DecimalMark>) -> Result<Numerals> {
        let (mut point, mut comma) = (Numerals::new(DecimalMark::Point), Numerals::new(DecimalMark::Comma));
        let mut doubt = None;
        let mut decide = |row: &Row<'_>| {
            for &column in columns.iter().filter(|&&column| row.cell(column).contains(['.', ','])) {
                let cell = row.cell(column);
                match (point.read(cell), comma.read(cell)) {
                    (Some(_), None) => return Ok(Some(DecimalMark::Point)),
                    (None, Some(_)) => return Ok(Some(DecimalMark::Comma)),
                    // Where a point groups thousands, spreadsheets do not put commas between cells.
                    (Some(a), Some(b))
                        if doubt.is_none() && (self.delimiter != b',' || cell.contains(',')) =>
                    {
                        let cause =
                            format!("{} could be {a} or {b}; give `decimal` as \".\" or \",\"", quoted(cell));
                        doubt = Some(row.refuse(column, &cause));
                    }
                    _ => {}
                }
            }
            Ok(None)
        };
        let found = if given.is_some() { given } else { self.find_row(&mut decide)? };
        found.map(Ok).or(doubt.map(Err)).unwrap_or(Ok(DecimalMark::Point)).map(Numerals::new)
    }
}

impl Row<'_> {
    /// A quote that is not closed makes one cell of all the rows up to the next quote, or up to the `end`.
    fn require_closed_quotes(&self, end: usize) -> Result<()> {
        let has_lines = |text: &str| text.contains(['\r', '\n']);
        if !has_lines(self.record.as_slice()) {
            return Ok(());
        }
        let mut rest = &self.table.text[self.start..end];
        for (column, cell) in self.record.iter().enumerate().filter(|(_, cell)| has_lines(cell)) {
            let written = format!("\"{}\"", cell.replace('"', "\"\""));
            let unclosed = || self.refuse(column, "the quote that opens this cell is not closed");
            rest = rest.split_once(&written).ok_or_else(unclosed)?.1;
        }
        Ok(())
    }

    /// It is empty if the row is too short.
    pub fn cell(&self, column: usize) -> &str {
        self.record.get(column).unwrap_or_default().trim()
    }

    pub fn refuse(&self, column: usize, cause: &str) -> Error {
        self.table.refusal(self.start, column, cause)
    }

    /// The same, which must not be empty.
    pub fn filled(&self, column: usize) -> Result<&str> {
        let missing = || self.refuse(column, "the value is missing; fill it in, or delete the row");
        Some(self.cell(column)).filter(|cell| !cell.is_empty()).ok_or_else(missing)
    }

    /// `advice` is for a cell that holds words.
    pub fn number(&self, column: usize, numerals: &mut Numerals, advice: &str) -> Result<f64> {
        let cell = self.filled(column)?;
        let cause = match numerals.read(cell) {
            Some(number) if (number as f32).is_finite() => return Ok(number),
            Some(_) => "is too large for a network's f32".into(),
            None if Numerals::new(numerals.mark.other()).read(cell).is_some() => {
                format!("does not fit the file's decimal mark, `{}`", numerals.mark.character())
            }
            None => format!("is not a number{advice}"),
        };
        Err(self.refuse(column, &format!("{} {cause}", quoted(cell))))
    }
}
