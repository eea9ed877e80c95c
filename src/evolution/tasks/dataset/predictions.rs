//! A champion's predictions for the rows of a table.
//!
//! The features are found by their names, in any order. The other columns, such as an id, are copied, so that the rows can
//! be told apart.

use std::path::Path;

use ndarray::ArrayView3;
use neurula_tensor::{Context, ensure};

use super::from_csv::{find_columns, learned_columns};
use crate::{
    Model, Result,
    evolution::task::choice,
    files::{
        Asset, Columns, require_replaceable,
        table::{DecimalMark, inert},
        write_atomically,
    },
};

/// The rows that run together.
const BATCH: usize = 1 << 14;

/// Writes what a `model` that was evolved on a CSV file predicts for each row of `input`, and each class's probability. The
/// `output` replaces no file but an earlier one of its kind. Give the `decimal` mark if the numbers do not show it.
pub fn predict_csv(
    model: &mut Model,
    input: impl AsRef<Path>,
    output: impl AsRef<Path>,
    decimal: Option<DecimalMark>,
) -> Result<()> {
    let (asset, output) = (Asset::open(input.as_ref())?, output.as_ref());
    let Columns { features, target, classes } = learned_columns(model.blueprint())?.clone();
    let (text, predicted, width) =
        (asset.decoded()?, format!("predicted_{target}"), model.blueprint().outputs());
    ensure!(
        width == classes.len().max(1) && model.blueprint().input().width() == features.len(),
        Invalid,
        "the network no longer has an input for each of its features and an output for each of its classes"
    );
    let added = Vec::from_iter(
        [predicted].into_iter().chain(classes.iter().map(|class| format!("probability_{class}"))),
    );
    let is_output = |bytes: &[u8]| {
        let header = csv::Reader::from_reader(bytes).headers().cloned().unwrap_or_default();
        Vec::from_iter(header.iter().map(String::from)).ends_with(&added)
    };
    require_replaceable(output, "an earlier table of these predictions", is_output)?;

    let (table, columns) = find_columns(&text, features.iter()).in_file(&input)?;
    let (mut numerals, mut numbers) = (table.numerals(&columns, decimal).in_file(&input)?, Vec::new());
    let is_same_file = output.canonicalize().ok() == input.as_ref().canonicalize().ok();
    ensure!(!is_same_file, Invalid, "the output would replace the input");
    let read = table.for_each_row(|row| {
        columns.iter().try_for_each(|&column| {
            row.number(column, &mut numerals, "").map(|number| numbers.push(number as f32))
        })
    });
    read.in_file(&input)?;
    let mut outputs = Vec::new();
    for batch in numbers.chunks(BATCH * columns.len()) {
        let shape = (batch.len() / columns.len(), 1, columns.len());
        outputs.extend(model.forward(ArrayView3::from_shape(shape, batch).expect("the rows are whole"))?);
    }

    let mut is_copied = vec![true; table.names.len()];
    columns.iter().for_each(|&column| is_copied[column] = false);
    let copied = Vec::from_iter((0..is_copied.len()).filter(|&column| is_copied[column]));
    write_atomically(output, |file| -> Result<()> {
        let (mut writer, mut outputs) = (csv::Writer::from_writer(file), outputs.chunks(width));
        let mut write = |cells: &mut dyn Iterator<Item = &str>| -> Result<()> {
            Ok(writer
                .write_record(cells.map(|cell| inert(cell).into_owned()))
                .map_err(std::io::Error::from)?)
        };
        write(&mut copied.iter().map(|&column| &table.names[column]).chain(&added).map(|name| &**name))?;
        table.for_each_row(|row| {
            let added = cells(outputs.next().expect("each row has been run"), &classes);
            let own = Vec::from_iter(copied.iter().map(|&column| numerals.with_point(row.cell(column))));
            write(&mut own.iter().chain(&added).map(|cell| &**cell))
        })?;
        Ok(writer.flush()?)
    })
}

/// The amount, or else the likeliest class and the softmax of the `outputs`.
fn cells(outputs: &[f32], classes: &[String]) -> Vec<String> {
    if classes.is_empty() {
        return vec![outputs[0].to_string()];
    }
    let likeliest = choice(outputs);
    let odds = outputs.iter().map(|output| (output - outputs[likeliest]).exp());
    let total: f32 = odds.clone().sum();
    let class = if total.is_nan() { String::new() } else { classes[likeliest].clone() };
    [class].into_iter().chain(odds.map(|odds| format!("{:.6}", odds / total))).collect()
}
