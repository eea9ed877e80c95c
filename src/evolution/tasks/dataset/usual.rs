//! What a table gets unless its user says otherwise: a network and a budget.
//!
//! A search draws its noise gene by gene, so it would take another course on the same columns in another order. The usual
//! network cares for no order. It is therefore searched with the columns sorted by name, and its champion is given the table's.

use super::Dataset;
use crate::{
    Activation, Blueprint, Network, Result,
    evolution::{Budget, Method, Task, strategies::neat::usual::usual_graph},
    layers::{Linear, Normalizer},
};

const HIDDEN: usize = 16;

/// The budget of a table, whose episodes are single rows.
pub fn table_budget() -> Budget {
    Budget::new(300).episodes(128).trials(2000)
}

/// The network for a user who gives none, and the data on which it is searched.
pub fn table_search(table: &Dataset, method: Method, seed: u64) -> Result<(Dataset, Blueprint)> {
    let network = match method {
        Method::Neat => usual_graph(table.features, table.outputs, seed),
        _ => Network::builder(table.features)
            .seed(seed)
            .layer(Normalizer::new())
            .layer(Linear::new(HIDDEN).activation(Activation::Tanh))
            .layer(Linear::new(table.outputs))
            .build(),
    };
    Ok((sorted_by_name(table), network?))
}

fn sorted_by_name(table: &Dataset) -> Dataset {
    let mut sorted = table.clone();
    let Some(columns) = &table.columns else { return sorted };
    let mut order = Vec::from_iter(0..table.features);
    order.sort_by_key(|&feature| &columns.features[feature]);
    let mut places = vec![0; order.len()];
    (0..).zip(&order).for_each(|(place, &feature)| places[feature] = place);
    for (row, own) in sorted.inputs.chunks_mut(order.len()).zip(table.inputs.chunks(order.len())) {
        row.iter_mut().zip(&order).for_each(|(value, &feature)| *value = own[feature]);
    }
    sorted.given = Some(super::GivenTable { name: table.name(), places });
    sorted
}
