//! The operations of brains that grow or learn.
//!
//! Each is a whole built-in layer and no part for users' own, so they are functions here and not methods of `Graph`.

use super::{Addition, Graph, Value};
use crate::{Error, Operation, ParameterId, Plasticity, Result, State, ensure};

/// Runs each agent's own `wiring` on `x`.
pub fn topology(graph: &mut Graph, x: Value, wiring: ParameterId) -> Result<Value> {
    let parameter = graph.parameter(wiring)?;
    let rules = parameter
        .wiring()
        .ok_or_else(|| Error::Invalid(format!("`{}` is no wiring", parameter.name)))?
        .clone();
    ensure!(
        x.width() == rules.inputs,
        Invalid,
        "`{}` takes {} inputs, not {}",
        parameter.name,
        rules.inputs,
        x.width()
    );
    let (inputs, parameters, state) =
        ([x], [wiring], rules.is_recurrent.then(|| State::Fixed(rules.state_length())));
    let addition = Addition::new(Operation::Topology(rules.clone()), &inputs).with(&parameters);
    graph.apply(Addition { state, ..addition }, &[rules.outputs])
}

/// A linear layer that starts with `weight`, and changes it at each step by `rule`.
pub fn plastic(
    graph: &mut Graph,
    x: Value,
    [weight, rule]: [ParameterId; 2],
    plasticity: Plasticity,
) -> Result<Value> {
    let (Plasticity { has_bias, gate, limit, .. }, [outputs, _]) = (plasticity, graph.dimensions(weight)?);
    let columns = x.width() + usize::from(has_bias);
    graph.require_shape(weight, &[outputs, columns])?;
    graph.require_shape(rule, &[outputs, Plasticity::TERMS, columns])?;
    ensure!(
        limit.is_normal() && limit > 0.0,
        Invalid,
        "the limit of the weights must be above 0, not {limit}"
    );
    if let Some(gate) = gate {
        ensure!(
            gate < outputs,
            Invalid,
            "its gate is output {gate}, but it has only {outputs}, which count from 0"
        );
    }
    let (inputs, parameters) = ([x], [weight, rule]);
    let addition = Addition::new(Operation::Plastic(plasticity), &inputs).with(&parameters);
    graph.apply(addition.keeping(State::Fixed(outputs * columns)), &[outputs])
}
