//! The kernels of wirings and of plastic weights.

use minijinja::context;
use neurula_tensor::{Aggregation, Operation, Plasticity, Step, WiringRules};

use super::{Kernel, function};

/// The threads of a software GPU that go through their loops together, and so each through the longest.
const LOCKSTEP: usize = 8;
/// Over the links of a node whose aggregation is the median.
const MEDIAN_PASSES: usize = 17;
/// The most plastic weights that a thread has in its registers at once.
const PLASTIC_BATCH: usize = 16;

/// The elements that the team of a step shares out, of which four make a lane's worth.
pub fn breadth(step: &Step) -> usize {
    match &step.operation {
        Operation::Topology(rules) if rules.is_recurrent => rules.max_nodes.min(64),
        Operation::Topology(_) => 1,
        Operation::Plastic(_) => step.output.width * step.inputs[0].width,
        _ => step.output.width,
    }
}

fn own_lanes(step: &Step, most: usize) -> usize {
    breadth(step).div_ceil(4).next_power_of_two().min(most)
}

impl Kernel {
    pub(super) fn topology(step: &Step, rules: &WiringRules, team: Option<usize>) -> Self {
        let (lanes, has_median) =
            (team.unwrap_or(own_lanes(step, 32)), rules.aggregations.contains(&Aggregation::Median));
        let values = context! {
            is_recurrent => rules.is_recurrent,
            activations => Vec::from_iter(rules.activations.iter().map(|&own| (own as u32, own.to_string()))),
            only_sums => rules.aggregations == [Aggregation::Sum],
            has_median,
        };
        let links = (LOCKSTEP * rules.max_links).min(rules.max_nodes * (rules.inputs + rules.max_nodes));
        let passes = if has_median { MEDIAN_PASSES } else { 1 };
        Self { whole_sequences: rules.is_recurrent, ..Self::empty(lanes, 1).with("ops/topology", values) }
            .repeating(rules.state_length().div_ceil(lanes))
            .count("STATE", rules.state_length())
            .iterations(passes * (links + 2 * rules.max_nodes) + 2 * rules.state_length())
    }

    pub(super) fn plastic(step: &Step, plasticity: Plasticity, team: Option<usize>) -> Self {
        let (width, columns) = (step.output.width, step.inputs[0].width + usize::from(plasticity.has_bias));
        let lanes = team.unwrap_or(own_lanes(step, 256));
        let span = width.next_power_of_two().min(lanes).min(32);
        let turns = columns.div_ceil(lanes / span);
        let values = context! {
            is_gated => plasticity.gate.is_some(),
            gate => plasticity.gate,
            activation => function(plasticity.activation),
            batch => turns.div_ceil(turns.div_ceil(PLASTIC_BATCH)),
        };
        Self { whole_sequences: true, ..Self::empty(lanes, 1).with("ops/plastic", values) }
            .count("SPAN", span)
            .count("COLUMNS", columns)
            .number("LIMIT", plasticity.limit)
            .iterations(columns + width.div_ceil(span) * (40 + 8 * turns))
    }
}
