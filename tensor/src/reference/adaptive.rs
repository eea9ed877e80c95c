//! Wirings and plastic weights as plain `f64` loops. A wiring is followed by its ids, with no order worked out beforehand.

use std::collections::HashMap;

use super::activate;
use crate::{Aggregation, NodeActivation, Plasticity, Wiring};

fn activate_node(activation: NodeActivation, z: f64) -> f64 {
    let steep = (5.0 * z).clamp(-60.0, 60.0);
    match activation {
        NodeActivation::Tanh => (2.5 * z).tanh(),
        NodeActivation::Sigmoid => 1.0 / (1.0 + (-steep).exp()),
        NodeActivation::Clamped => z.clamp(-1.0, 1.0),
        NodeActivation::Identity => z,
        NodeActivation::Relu => z.max(0.0),
        NodeActivation::Lelu => z.max(0.005 * z),
        NodeActivation::Elu => z.max(0.0) + z.min(0.0).exp_m1(),
        NodeActivation::Selu => {
            1.050_700_987_355_480_5 * (z.max(0.0) + 1.673_263_242_354_377_2 * z.min(0.0).exp_m1())
        }
        NodeActivation::Softplus => 0.2 * steep.exp().ln_1p(),
        NodeActivation::Sin => steep.sin(),
        NodeActivation::Gauss => (-5.0 * z.clamp(-3.4, 3.4).powi(2)).exp(),
        NodeActivation::Hat => (1.0 - z.abs()).max(0.0),
        NodeActivation::Abs => z.abs(),
        NodeActivation::Square => z.powi(2),
        NodeActivation::Cube => z.powi(3),
        NodeActivation::Exp => z.clamp(-60.0, 60.0).exp(),
        NodeActivation::Log => z.max(1e-7).ln(),
        NodeActivation::Inv if z == 0.0 => 0.0,
        NodeActivation::Inv => z.recip(),
    }
}

fn aggregate(aggregation: Aggregation, mut terms: Vec<f64>) -> f64 {
    terms.sort_by(f64::total_cmp);
    let count = terms.len();
    match aggregation {
        Aggregation::Product => terms.iter().product(),
        _ if count == 0 => 0.0,
        Aggregation::Sum => terms.iter().sum(),
        Aggregation::Max => terms[count - 1],
        Aggregation::Min => terms[0],
        Aggregation::Maxabs if -terms[0] > terms[count - 1] => terms[0],
        Aggregation::Maxabs => terms[count - 1],
        Aggregation::Mean => terms.iter().sum::<f64>() / count as f64,
        Aggregation::Median => (terms[(count - 1) / 2] + terms[count / 2]) / 2.0,
    }
}

/// One step of `wiring`. `state` has each node's last value, or nothing at the first step.
pub fn topology(wiring: &Wiring, x: &[f64], state: &mut Vec<f64>) -> Vec<f64> {
    let inputs = (1..).map(|number: i32| -number).zip(x.iter().copied());
    let (mut known, mut values) = (HashMap::<i32, f64>::from_iter(inputs), HashMap::new());
    if wiring.is_recurrent() {
        state.resize(wiring.nodes().len(), 0.0);
        known.extend(wiring.nodes().iter().map(|node| node.id).zip(state.iter().copied()));
    }
    while values.len() < wiring.nodes().len() {
        for node in wiring.nodes() {
            let links = wiring.links().iter().filter(|link| link.to == node.id && link.is_enabled);
            let Some(terms) =
                links.map(|link| Some(f64::from(link.weight) * known.get(&link.from)?)).collect()
            else {
                continue;
            };
            let z = f64::from(node.bias) + f64::from(node.response) * aggregate(node.aggregation, terms);
            values.insert(node.id, activate_node(node.activation, z));
        }
        known.extend(&values);
    }
    *state = wiring.nodes().iter().map(|node| values[&node.id]).collect();
    state[..wiring.outputs()].to_vec()
}

/// One step of a plastic layer, whose present `weights` are `[output, column]`.
pub fn plastic(plasticity: Plasticity, rule: &[f64], x: &[f64], weights: &mut [f64]) -> Vec<f64> {
    let pre = Vec::from_iter(x.iter().copied().chain(plasticity.has_bias.then_some(1.0)));
    let post = Vec::from_iter(
        weights.chunks(pre.len()).map(|row| activate(plasticity.activation, super::dot(row, &pre))),
    );
    let (gate, limit) = (plasticity.gate.map_or(1.0, |output| post[output]), f64::from(plasticity.limit));
    for (index, weight) in weights.iter_mut().enumerate() {
        let (row, column) = (index / pre.len(), index % pre.len());
        let [rate, a, b, c, d] =
            std::array::from_fn(|term| rule[(row * Plasticity::TERMS + term) * pre.len() + column]);
        let (pre, post) = (pre[column], post[row]);
        *weight = (*weight + gate * rate * (a * pre * post + b * pre + c * post + d)).clamp(-limit, limit);
    }
    post
}
