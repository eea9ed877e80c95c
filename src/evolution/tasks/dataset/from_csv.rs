//! A dataset from a table with a named target.
//!
//! Every other column is a feature. A target of words gives classes, and one of fractions a regression. Whatever could be read
//! in two ways is refused, with the option that settles it.

use std::{borrow::Cow, path::Path};

use foldhash::HashMap;
use neurula_tensor::{Context, ensure};
use serde::Deserialize;
use unicode_normalization::{UnicodeNormalization, is_nfc};

use super::Dataset;
use crate::{
    Blueprint, DType, Error, Result, Tensor,
    files::{
        Asset, Columns, Provenance,
        table::{DecimalMark, Numerals, Row, Table, quoted},
    },
};

const MAX_CLASSES: usize = 1000;
/// What programs write for a value that they do not have.
const ABSENT: [&str; 8] = ["na", "n/a", "#n/a", "#nv", "nan", "null", "?", "-"];
const USUAL_HELD_OUT: f64 = 0.2;

/// How to read a CSV file as a [`Dataset`].
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct CsvOptions {
    /// The name of the column to predict.
    pub target: String,
    /// The names of columns that are no features, such as an id.
    #[serde(default)]
    pub ignore: Vec<String>,
    /// Whether the target holds classes, or else amounts. Words, and 0 and 1, are classes unasked, and fractions are amounts.
    pub classes: Option<bool>,
    /// The decimal mark, for a file whose numbers do not show it.
    pub decimal: Option<DecimalMark>,
    /// The share of the rows that is kept from training: 0.2.
    pub held_out: Option<f64>,
}

impl CsvOptions {
    /// With the default for all but the `target`.
    pub fn new(target: impl Into<String>) -> Self {
        Self { target: target.into(), ..Self::default() }
    }
}

impl Dataset {
    /// From a table with a header, whose cells are parted by commas, semicolons or tabs. A champion keeps the names of its
    /// columns and classes.
    pub fn from_csv(path: impl AsRef<Path>, options: &CsvOptions) -> Result<Self> {
        let asset = Asset::open(path.as_ref())?;
        read(&asset.decoded()?, options).in_file(path)
    }

    /// A table on all of whose rows an [`Evaluator`](crate::evolution::Evaluator) scores a `champion` that names its columns.
    pub fn to_judge(path: &Path, champion: &Blueprint, decimal: Option<DecimalMark>) -> Result<Self> {
        let asset = Asset::open(path)?;
        let (text, columns) = (asset.decoded()?, learned_columns(champion)?);
        let read = || {
            let (table, mut places) = find_columns(&text, columns.features.iter().chain([&columns.target]))?;
            let numerals = table
                .numerals(&places[..places.len() - usize::from(!columns.classes.is_empty())], decimal)?;
            let column = places.pop().expect("the target is last");
            let numbers = HashMap::from_iter(columns.classes.iter().cloned().zip(0..));
            let kind = if numbers.is_empty() { Kind::Amounts } else { Kind::Known };
            let mut target = Target { column, kind, numbers, values: Vec::new() };
            let input = samples(&table, &places, numerals, &mut target)?;
            Self::whole(&input, &target.tensor(columns)?, Some(columns.clone()))
        };
        read().in_file(path)
    }
}

pub fn learned_columns(champion: &Blueprint) -> Result<&Columns> {
    let cause = "the network does not name its columns, as one does that was evolved on a CSV file";
    Provenance::of(champion).and_then(|own| own.columns.as_ref()).ok_or_else(|| Error::Missing(cause.into()))
}

/// The table whose header has all these `names`, and their columns.
pub fn find_columns<'a, 'b>(
    text: &'a str,
    names: impl Iterator<Item = &'b String> + Clone,
) -> Result<(Table<'a>, Vec<usize>)> {
    let missing = |table: &Table<'_>| names.clone().find(|name| table.column(name).is_none());
    let lacks = |table: &Table<'_>| {
        format!("the network needs a column {}", quoted(missing(table).map_or("", |name| name)))
    };
    let table = Table::find(text, |table| missing(table).is_none(), lacks)?;
    let columns = Vec::from_iter(names.clone().filter_map(|name| table.column(name)));
    table.require_unique(&columns).map(|()| (table, columns))
}

fn read(text: &str, options: &CsvOptions) -> Result<Dataset> {
    let has_target = |table: &Table<'_>| {
        !options.target.is_empty() && table.column(&options.target).is_some() && table.names.len() > 1
    };
    let table = Table::find(text, has_target, |_| match &*options.target {
        "" => "a table needs a `target`, the name of the column to predict".into(),
        target => format!("there is no column {} with others beside it", quoted(target)),
    })?;
    let column = table.column(&options.target).expect("the header has it");
    let features = features(&table, column, &options.ignore)?;
    let starts_with_word = table.find_row(|row| {
        row.filled(column).map(|cell| Some(!is_number(cell) || cell.chars().all(char::is_alphabetic)))
    })?;
    let kind = match (options.classes, starts_with_word) {
        (_, None) => return Err(table.refuse_name(0, "there are no rows below the header")),
        (Some(true), _) => Kind::Labels,
        (None, Some(true)) => Kind::Words,
        _ => Kind::Amounts,
    };
    let numeric = Vec::from_iter(features.iter().copied().chain((kind == Kind::Amounts).then_some(column)));
    let mut target = Target { column, kind, numbers: HashMap::default(), values: Vec::new() };
    let input = samples(&table, &features, table.numerals(&numeric, options.decimal)?, &mut target)?;
    let columns = Columns {
        features: features.iter().map(|&feature| table.names[feature].clone()).collect(),
        target: table.names[column].clone(),
        classes: target.classes(&table, options.classes)?,
    };
    Dataset::named(
        &input,
        &target.tensor(&columns)?,
        options.held_out.unwrap_or(USUAL_HELD_OUT),
        Some(columns),
    )
}

fn is_number(cell: &str) -> bool {
    [DecimalMark::Point, DecimalMark::Comma].iter().any(|&mark| Numerals::new(mark).read(cell).is_some())
}

fn is_absent(cell: &str) -> bool {
    let is_formula_error = cell.starts_with('#') && cell.ends_with(['!', '?']);
    cell.is_empty() || is_formula_error || ABSENT.iter().any(|mark| mark.eq_ignore_ascii_case(cell))
}

/// An accent and its letter may be one character or two, which is the same text.
fn composed(word: &str) -> Cow<'_, str> {
    if is_nfc(word) { word.into() } else { word.nfc().collect() }
}

/// What a person reads in a word, however it was typed.
fn letters(word: &str) -> String {
    let mut letters = String::from_iter(word.nfkd()).to_lowercase();
    // A class may be just a stop.
    let length = letters.trim_end_matches(['.', ',', ';', '。']).len();
    letters.truncate(if length > 0 { length } else { letters.len() });
    letters
}

/// Those of the `columns` that have the same word in every row, from which nothing could be learned.
fn remarks(table: &Table<'_>, columns: impl Iterator<Item = usize> + Clone) -> Result<Vec<usize>> {
    let first = table.find_row(|row| {
        Ok(Some(Vec::from_iter(columns.clone().map(|column| (column, row.cell(column).to_owned())))))
    })?;
    let mut words = first.unwrap_or_default();
    words.retain(|(_, cell)| !is_number(cell) && !is_absent(cell));
    table.find_row(|row| {
        words.retain(|(column, word)| row.cell(*column) == word);
        Ok(words.is_empty().then_some(()))
    })?;
    Ok(words.into_iter().map(|(column, _)| column).collect())
}

/// A column without a name must be empty, unless it comes first: that is where pandas and R number the rows.
fn features(table: &Table<'_>, target: usize, ignored: &[String]) -> Result<Vec<usize>> {
    let mut is_feature = Vec::from_iter(table.names.iter().map(|name| !name.is_empty()));
    let unnamed = Vec::from_iter((1..is_feature.len()).filter(|&column| !is_feature[column]));
    if !unnamed.is_empty() {
        table.for_each_row(|row| match unnamed.iter().find(|&&column| !row.cell(column).is_empty()) {
            Some(&column) => Err(row.refuse(column, "the header has no name for this column")),
            None => Ok(()),
        })?;
    }
    for name in ignored {
        let unknown = || Error::Missing(format!("there is no column {} to `ignore`", quoted(name)));
        is_feature[table.column(name).ok_or_else(unknown)?] = false;
    }
    is_feature[target] = false;
    remarks(table, (0..is_feature.len()).filter(|&column| is_feature[column]))?
        .into_iter()
        .for_each(|column| is_feature[column] = false);
    let features = Vec::from_iter((0..is_feature.len()).filter(|&column| is_feature[column]));
    ensure!(!features.is_empty(), Invalid, "no column is left as a feature");
    table.require_unique(&[&features[..], &[target]].concat()).map(|()| features)
}

/// `[row, feature]` in f64, so that the dataset can tell what f32 would lose.
fn samples(
    table: &Table<'_>,
    features: &[usize],
    mut numerals: Numerals,
    target: &mut Target,
) -> Result<Tensor> {
    let mut bytes = Vec::new();
    table.for_each_row(|row| {
        for &column in features {
            let number =
                row.number(column, &mut numerals, "; correct it, or leave its column out with `ignore`")?;
            bytes.extend(number.to_le_bytes());
        }
        target.read(row, &mut numerals)
    })?;
    Tensor::from_bytes(&[target.values.len(), features.len()], DType::F64, bytes)
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Amounts,
    /// Classes that the user has not asked for, among which nothing may look like a mistake.
    Words,
    /// Classes that the user has asked for.
    Labels,
    /// Those that a network has learned.
    Known,
}

struct Target {
    column: usize,
    kind: Kind,
    /// Each class's, in the order in which they came.
    numbers: HashMap<String, usize>,
    /// By row: an amount, or the number of a class.
    values: Vec<f64>,
}

impl Target {
    fn read(&mut self, row: &Row<'_>, numerals: &mut Numerals) -> Result<()> {
        let cell = &*composed(row.filled(self.column)?);
        let value = match (self.kind, self.numbers.get(cell)) {
            (Kind::Amounts, _) => {
                row.number(self.column, numerals, "; if the target holds classes, give `classes = true`")?
            }
            (_, Some(&number)) => number as f64,
            (_, None) => {
                self.objection(cell, numerals)
                    .map_or(Ok(()), |cause| Err(row.refuse(self.column, &cause)))?;
                self.numbers.insert(cell.to_owned(), self.numbers.len());
                (self.numbers.len() - 1) as f64
            }
        };
        self.values.push(value);
        Ok(())
    }

    /// Why `cell` cannot be a new class.
    fn objection(&self, cell: &str, numerals: &mut Numerals) -> Option<String> {
        let (name, advice) = (quoted(cell), "correct it, or give `classes = true` to take it as a class");
        let own = letters(cell);
        let twin = || self.numbers.keys().find(|other| letters(other) == own);
        Some(match self.kind {
            Kind::Known => format!("the network has not learned the class {name}"),
            _ if self.numbers.len() == MAX_CLASSES => {
                format!("with {name} there are over {MAX_CLASSES} classes")
            }
            Kind::Words if is_absent(cell) => {
                format!("{name} looks like a missing value; {advice}")
            }
            Kind::Words if numerals.read(cell).is_some() && !cell.chars().all(char::is_alphabetic) => {
                format!("{name} is a number among words; {advice}")
            }
            Kind::Words => format!(
                "{name} differs from {} only in its letter case, the form of a letter or a stop at its end; {advice}",
                quoted(twin()?)
            ),
            _ => return None,
        })
    }

    /// Their names in a fixed order, or none for amounts. It numbers the rows' classes in that order.
    fn classes(&mut self, table: &Table<'_>, asked: Option<bool>) -> Result<Vec<String>> {
        if self.kind == Kind::Amounts {
            if asked.is_some() || self.values.iter().any(|value| value.fract() != 0.0) {
                return Ok(Vec::new());
            }
            if self.values.iter().any(|&value| value != 0.0 && value != 1.0) {
                let cause = "its whole numbers could be classes or amounts; give `classes` as true or false";
                return Err(table.refuse_name(self.column, cause));
            }
            self.numbers = self
                .values
                .iter()
                .map(|&value| value as usize)
                .map(|class| (class.to_string(), class))
                .collect();
        }
        let mut classes = Vec::from_iter(std::mem::take(&mut self.numbers));
        if classes.len() < 2 {
            return Err(table.refuse_name(self.column, "every row has the same class"));
        }
        let size = |name: &str| name.parse().unwrap_or(f64::INFINITY);
        classes.sort_by(|(a, _), (b, _)| size(a).total_cmp(&size(b)).then(a.cmp(b)));
        let mut places = vec![0.0; classes.len()];
        classes.iter().zip(0..).for_each(|((_, number), place): (_, u32)| places[*number] = place.into());
        self.values.iter_mut().for_each(|value| *value = places[*value as usize]);
        Ok(classes.into_iter().map(|(name, _)| name).collect())
    }

    fn tensor(&self, columns: &Columns) -> Result<Tensor> {
        let (values, count) = (self.values.iter(), self.values.len());
        match columns.classes.is_empty() {
            true => Tensor::from_bytes(
                &[count, 1],
                DType::F64,
                values.flat_map(|value| value.to_le_bytes()).collect(),
            ),
            false => Tensor::from_bytes(
                &[count],
                DType::I32,
                values.flat_map(|&class| (class as i32).to_le_bytes()).collect(),
            ),
        }
    }
}
