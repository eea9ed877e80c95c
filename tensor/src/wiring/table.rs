//! A wiring as a tensor of `f32`, the way that genomes and files hold it. docs/formats.md gives the format.
//!
//! The table has a row for each node and link that the layer has room for, after one that describes the wiring. So it can be
//! read without its layer. Whole numbers below 2²⁴ are exact in it.

use super::{Aggregation, Link, Node, NodeActivation, Skipped, Wiring};
use crate::{Error, INTEGERS, Result, ensure, require_version};

/// The width of a table.
pub const WIRING_COLUMNS: usize = 6;
const VERSION: u32 = 1;

/// The first number of a row.
const EMPTY: i32 = 0;
const NODE: i32 = 1;
const LINK: i32 = 2;
const DISABLED_LINK: i32 = 3;

/// Whether a tensor with this full or short name and this shape is a wiring's table.
pub fn is_wiring_table(name: &str, shape: &[usize]) -> bool {
    matches!(shape, [_, WIRING_COLUMNS]) && name.rsplit('.').next() == Some("wiring")
}

pub fn write(wiring: &Wiring, table: &mut [f32]) {
    let Wiring { inputs, outputs, is_recurrent, ref nodes, ref links, skipped: Skipped { full, cycles } } =
        *wiring;
    let head =
        [VERSION, inputs as u32, outputs as u32, is_recurrent.into(), full, cycles].map(|field| field as f32);
    let nodes = nodes.iter().map(|&Node { id, activation, aggregation, bias, response }| {
        [NODE as f32, id as f32, (activation as u8).into(), (aggregation as u8).into(), bias, response]
    });
    let links = links.iter().map(|&Link { from, to, weight, is_enabled }| {
        [if is_enabled { LINK } else { DISABLED_LINK } as f32, from as f32, to as f32, 0.0, weight, 0.0]
    });
    table.fill(0.0);
    let rows = table.as_chunks_mut().0;
    assert!(nodes.len() + links.len() < rows.len(), "the table has room");
    rows.iter_mut().zip([head].into_iter().chain(nodes).chain(links)).for_each(|(row, own)| *row = own);
}

pub fn read(table: &[f32]) -> Result<Wiring> {
    let rows = table.as_chunks::<WIRING_COLUMNS>().0;
    ensure!(!rows.is_empty(), Invalid, "its table is empty");
    let whole = |row: usize, column: usize| {
        let (value, number) = (rows[row][column], rows[row][column] as i32);
        ensure!(
            number as f32 == value && value.abs() < INTEGERS as f32 && (row > 0 || number >= 0),
            Invalid,
            "row {row} has {value} in column {column}, which holds a count, a kind or an id"
        );
        Ok(number)
    };
    let head = |column| whole(0, column).map(|number| number as u32);
    ensure!(head(0)? > 0 && head(3)? <= 1, Invalid, "its first row does not describe a wiring");
    require_version("it", head(0)?.into(), VERSION)?;
    let (mut nodes, mut links) = (Vec::new(), Vec::new());
    for (row, &[_, _, _, spare, value, response]) in rows.iter().enumerate().skip(1) {
        if rows[row] == [0.0; WIRING_COLUMNS] {
            continue;
        }
        let unknown = |what: &str| Error::Invalid(format!("row {row} names no {what} that there is"));
        match whole(row, 0)? {
            NODE => nodes.push(Node {
                id: whole(row, 1)?,
                activation: *NodeActivation::ALL
                    .get(whole(row, 2)? as usize)
                    .ok_or_else(|| unknown("activation"))?,
                aggregation: *Aggregation::ALL
                    .get(whole(row, 3)? as usize)
                    .ok_or_else(|| unknown("aggregation"))?,
                bias: value,
                response,
            }),
            kind @ (LINK | DISABLED_LINK) if [spare, response] == [0.0; 2] => links.push(Link {
                from: whole(row, 1)?,
                to: whole(row, 2)?,
                weight: value,
                is_enabled: kind == LINK,
            }),
            EMPTY | LINK | DISABLED_LINK => {
                return Err(Error::Invalid(format!("row {row} has a number where it must have 0")));
            }
            _ => return Err(unknown("kind of row")),
        }
    }
    let (widths, skipped) =
        ([head(1)? as usize, head(2)? as usize], Skipped { full: head(4)?, cycles: head(5)? });
    Wiring::sorted(widths, head(3)? == 1, nodes, links, skipped).checked()
}
