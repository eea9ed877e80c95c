//! Networks that neat-python's `export_network_json` wrote.
//!
//! One becomes a network of a single `Topology` layer, with room to grow. The export leaves out the nodes that neat-python
//! never computes and that so stay at 0, and those become nodes that give 0.

use std::collections::{BTreeSet, HashSet};

use neurula_tensor::{Error, INTEGERS, Result, WiringInternals, WiringRules, ensure};
use serde::{Deserialize, de::DeserializeOwned};

use super::Json;
use crate::{
    Blueprint, Network, Tensor,
    layers::{Layer, Topology},
    wiring::{Aggregation, Link, Node, NodeActivation, Wiring},
};

/// The key that every export has.
pub const KIND: &str = "network_type";
/// Room comes in steps of so many nodes and links, and half a step is spare. Most exports of one run then have the same layer.
const ROOM: [usize; 2] = [64, 256];

#[derive(Deserialize)]
struct Ends {
    input_keys: Vec<i32>,
    output_keys: Vec<i32>,
}

#[derive(Deserialize)]
struct ExportedNode {
    id: i32,
    activation: Function,
    aggregation: Function,
    bias: f32,
    response: f32,
}

#[derive(Deserialize)]
struct Function {
    name: String,
    custom: bool,
}

#[derive(Deserialize)]
struct Connection {
    from: i32,
    to: i32,
    weight: f32,
    enabled: bool,
}

impl Function {
    fn built_in<T: DeserializeOwned>(&self, node: i32, role: &str) -> Result<T> {
        let known = serde_json::from_value(self.name.as_str().into()).ok().filter(|_| !self.custom);
        known.ok_or_else(|| {
            Error::Unsupported(format!(
                "node {node} has the {role} `{}`, which is not one of neat-python's own",
                self.name
            ))
        })
    }
}

pub fn network(file: &Json) -> Result<Blueprint> {
    let wiring = wiring(file)?;
    let (nodes, links) = (wiring.nodes(), wiring.links());
    // A new node gets the first of each, which is then that of the first output.
    fn distinct<T: Copy + Ord>(mut all: impl Iterator<Item = T>) -> impl Iterator<Item = T> {
        let first = all.next();
        first.into_iter().chain(BTreeSet::from_iter(all.filter(|&own| Some(own) != first)))
    }
    let max_nodes = (nodes.len() + ROOM[0] / 2).next_multiple_of(ROOM[0]).min(WiringRules::MAX_NODES);
    let max_links = (links.len() + ROOM[1] / 2).next_multiple_of(ROOM[1]).min(WiringRules::MAX_LINKS);
    let mut layer = Topology::new(wiring.outputs())
        .recurrent(wiring.is_recurrent())
        .max_nodes(max_nodes)
        .max_links(max_links)
        .activations(distinct(nodes.iter().map(|node| node.activation)))
        .aggregations(distinct(nodes.iter().map(|node| node.aggregation)));
    let shape = [1 + max_nodes + max_links, neurula_tensor::WIRING_COLUMNS];
    let mut table = vec![0.0; shape[0] * shape[1]];
    wiring.write_table(&mut table);
    layer.weights_mut().insert("wiring", Tensor::new(&shape, &table)?);
    Network::builder(wiring.inputs()).layer(layer).build()
}

fn wiring(file: &Json) -> Result<Wiring> {
    let (version, kind): (String, String) = (file.require("format_version")?, file.require(KIND)?);
    ensure!(
        version.split('.').next() == Some("1"),
        Unsupported,
        "it has neat-python's format {version}, and neurula reads 1"
    );
    let make = match &*kind {
        "feedforward" => Wiring::feed_forward,
        "recurrent" => Wiring::recurrent,
        _ => {
            return Err(Error::Unsupported(format!(
                "it is a `{kind}` network of neat-python, and neurula runs `feedforward` and `recurrent` ones"
            )));
        }
    };
    let Ends { input_keys, output_keys } = file.require("topology")?;
    ensure!(
        input_keys.iter().zip(1..).all(|(&key, number)| key == -number)
            && output_keys.iter().zip(0..).all(|(&key, number)| key == number),
        Unsupported,
        "its inputs must have the keys -1, -2 and so on, and its outputs 0, 1 and so on"
    );
    let mut nodes = Vec::new();
    for ExportedNode { id, activation, aggregation, bias, response } in
        file.require::<Vec<ExportedNode>>("nodes")?
    {
        if id < 0 && (!id as usize) < input_keys.len() {
            continue;
        }
        let mut node = Node::new(id, activation.built_in(id, "activation")?, bias);
        (node.aggregation, node.response) =
            (aggregation.built_in::<Aggregation>(id, "aggregation")?, response);
        nodes.push(node);
    }
    let link = |Connection { from, to, weight, enabled }| {
        let mut link = Link::new(from, to, weight);
        link.is_enabled = enabled;
        link
    };
    let links = Vec::from_iter(file.require::<Vec<Connection>>("connections")?.into_iter().map(link));
    let mut present = HashSet::<i32>::from_iter(nodes.iter().map(|node| node.id));
    // In a feed-forward export, a node's sources have all been computed.
    let sources = links
        .iter()
        .map(|link| link.from)
        .filter(|id| kind == "recurrent" && (0..INTEGERS as i32).contains(id));
    let silent = output_keys.iter().copied().chain(sources).filter(|&id| present.insert(id));
    let (activation, bias) = silence(&nodes);
    nodes.extend(silent.map(|id| Node::new(id, activation, bias)));
    make(input_keys.len(), output_keys.len(), nodes, links)
}

/// An activation of `nodes`, so that evolution gains none, and the bias at which it gives 0. If they have only those that never
/// do, it gives under 1e-25.
fn silence(nodes: &[Node]) -> (NodeActivation, f32) {
    let bias = |activation| match activation {
        NodeActivation::Sigmoid | NodeActivation::Softplus | NodeActivation::Gauss | NodeActivation::Exp => {
            -60.0
        }
        NodeActivation::Hat | NodeActivation::Log => 1.0,
        _ => 0.0,
    };
    let choices = nodes.iter().map(|node| (node.activation, bias(node.activation)));
    choices.min_by_key(|&(_, bias)| bias < 0.0).unwrap_or((NodeActivation::Tanh, 0.0))
}
