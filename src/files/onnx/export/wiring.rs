//! A grown graph, node by node. Its weights and biases are read from its table, and its links are fixed in the ONNX graph.

use neurula_tensor::{Aggregation, NodeActivation, Result, Tensor, WIRING_COLUMNS, Wiring, WiringInternals};

use super::{Export, writer::Name};

/// The columns of a table with a node's bias or a link's weight, and with a node's response.
const VALUE: usize = 4;
const RESPONSE: usize = 5;

impl Export<'_> {
    pub(super) fn wiring(&self, x: &str, name: &str, table: &Tensor) -> Result<Name> {
        let (out, wiring) = (&self.out, Wiring::from_table(&table.to_vec())?);
        let (nodes, inputs, table) = (wiring.nodes(), wiring.inputs(), out.rows(name, &[table.len()]));
        let cells = |rows: &[usize], column: usize| {
            out.gather(&table, rows.iter().map(|row| (1 + row) * WIRING_COLUMNS + column))
        };
        let mut arriving = vec![Vec::new(); nodes.len()];
        for (number, link) in wiring.links().iter().enumerate().filter(|(_, link)| link.is_enabled) {
            arriving[wiring.source(link.to) - inputs].push((nodes.len() + number, wiring.source(link.from)));
        }
        // A recurrent graph's nodes all read the last step, and any other's read those of a lower depth.
        let state = wiring.is_recurrent().then(|| out.state(nodes.len()));
        let depths = if state.is_some() { vec![0; nodes.len()] } else { wiring.depths() };
        let mut order = Vec::from_iter(0..nodes.len());
        order.sort_by_key(|&node| depths[node]);
        let mut places = Vec::from_iter(0..inputs + nodes.len());
        order.iter().enumerate().for_each(|(place, node)| places[inputs + node] = inputs + place);
        let mut known = state.as_ref().map_or(x.into(), |state| out.concat(&[x, state]));
        for level in order.chunk_by(|&a, &b| depths[a] == depths[b]) {
            let value = |&node: &usize| {
                let (rows, sources): (Vec<_>, Vec<_>) =
                    arriving[node].iter().map(|&(row, source)| (row, places[source])).unzip();
                let joined = match rows.len() {
                    0 => out.by(
                        "Add",
                        &out.zeros(),
                        f32::from(nodes[node].aggregation == Aggregation::Product),
                    ),
                    count => self.aggregate(
                        &out.multiply(&out.gather(&known, sources), &cells(&rows, VALUE)),
                        count,
                        nodes[node].aggregation,
                    ),
                };
                let sum = out.add(&cells(&[node], VALUE), &out.multiply(&cells(&[node], RESPONSE), &joined));
                self.activate_node(&sum, nodes[node].activation)
            };
            let values = out.concat(&Vec::from_iter(level.iter().map(value)));
            state.iter().for_each(|state| out.keep(state, &values));
            known = out.concat(&[if state.is_some() { x } else { &known }, &values]);
        }
        Ok(out.gather(&known, places[inputs..][..wiring.outputs()].iter().copied()))
    }

    fn aggregate(&self, terms: &str, count: usize, aggregation: Aggregation) -> Name {
        let out = &self.out;
        let reduce = |operator| out.reduce(operator, terms, 2);
        match aggregation {
            Aggregation::Sum => reduce("ReduceSum"),
            Aggregation::Product => reduce("ReduceProd"),
            Aggregation::Max => reduce("ReduceMax"),
            Aggregation::Min => reduce("ReduceMin"),
            Aggregation::Mean => reduce("ReduceMean"),
            Aggregation::Maxabs => {
                let (least, most) = (reduce("ReduceMin"), reduce("ReduceMax"));
                out.apply(
                    "Where",
                    &[&out.apply("Greater", &[&out.apply("Neg", &[&least]), &most]), &least, &most],
                )
            }
            Aggregation::Median => {
                let sorted = out.node("TopK", &[terms, &out.integers([count as i64])], &[], 2);
                out.reduce("ReduceMean", &out.gather(&sorted, [(count - 1) / 2, count / 2]), 2)
            }
            _ => unreachable!("every aggregation has its nodes"),
        }
    }

    fn activate_node(&self, z: &str, activation: NodeActivation) -> Name {
        let out = &self.out;
        let (of, square) = (|operator, x: &str| out.apply(operator, &[x]), |x: &str| out.multiply(x, x));
        let steep = || out.clip(&out.by("Mul", z, 5.0), -60.0, 60.0);
        match activation {
            NodeActivation::Tanh => of("Tanh", &out.by("Mul", z, 2.5)),
            NodeActivation::Sigmoid => of("Sigmoid", &steep()),
            NodeActivation::Clamped => out.clip(z, -1.0, 1.0),
            NodeActivation::Identity => z.into(),
            NodeActivation::Relu => of("Relu", z),
            NodeActivation::Lelu => out.apply("Max", &[z, &out.by("Mul", z, 0.005)]),
            NodeActivation::Elu => of("Elu", z),
            NodeActivation::Selu => of("Selu", z),
            NodeActivation::Softplus => out.by("Mul", &of("Softplus", &steep()), 0.2),
            NodeActivation::Sin => of("Sin", &steep()),
            NodeActivation::Gauss => of("Exp", &out.by("Mul", &square(&out.clip(z, -3.4, 3.4)), -5.0)),
            NodeActivation::Hat => of("Relu", &out.apply("Sub", &[&out.scalar(1.0), &of("Abs", z)])),
            NodeActivation::Abs => of("Abs", z),
            NodeActivation::Square => square(z),
            NodeActivation::Cube => out.multiply(&square(z), z),
            NodeActivation::Exp => of("Exp", &out.clip(z, -60.0, 60.0)),
            NodeActivation::Log => of("Log", &out.by("Max", z, 1e-7)),
            NodeActivation::Inv => out.apply("Where", &[&out.by("Equal", z, 0.0), z, &of("Reciprocal", z)]),
            _ => unreachable!("every activation has its nodes"),
        }
    }
}
