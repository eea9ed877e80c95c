//! Finding a network in the graph of another program.
//!
//! The nodes are followed in order. One that cannot be imported leaves a refusal in the place of its outputs, which counts only
//! if the graph's first output needs that. So a policy's value head and its probabilities do not stand in the way.

mod constants;
mod shapes;
mod signals;
mod transforms;
mod values;
mod weighted;

use std::{collections::BTreeSet, rc::Rc};

use foldhash::HashMap;
use neurula_tensor::{DTypeInternals, Error, Result, Tensor, TensorInternals, element_count, ensure};

use self::{
    transforms::{Link, Transform, Tree, refusal},
    values::{Array, RowAxis, Signal, Value, broadcast, unsupported},
};
use super::{
    initializers::{MAX_DIMENSIONS, Sources},
    messages::{Graph, Node, Port},
};
use crate::{
    Blueprint, Network,
    dna::Parameters,
    files::{Saved, Tensors, tensor_file::extent},
};

const MAX_NODES: usize = 4096;
/// The numbers that an import may read and compute, of which the weights take two or three times their own.
const MAX_NUMBERS: usize = 1 << 26;
/// Earlier versions broadcast by other rules.
const OLDEST_VERSION: i64 = 7;
/// The lengths that the input's free dimensions are given in two imports, which must find the same network.
const FREE_LENGTHS: [[usize; 2]; 2] = [[3, 5], [7, 11]];

pub fn is_standard(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

struct Import<'a, 'b> {
    version: i64,
    sources: &'a mut Sources<'b>,
    values: HashMap<&'a str, Value>,
    tree: Tree,
    numbers_left: usize,
    /// The axis along which recurrent nodes step, once there has been one. There is none if they take one step.
    time: Option<Option<RowAxis>>,
    /// Each is told if the output comes from its transform.
    notes: Vec<(Option<usize>, String)>,
}

/// The network that gives the graph's first output, and what it does otherwise than the graph.
pub fn network(
    graph: &Graph,
    version: i64,
    tensors: &Tensors,
    sources: &mut Sources<'_>,
) -> Result<(Blueprint, Vec<String>)> {
    let (network, notes) = with_lengths(graph, version, tensors, sources, FREE_LENGTHS[0])?;
    if !graph.input.iter().filter_map(Port::shape).any(|shape| shape.contains(&None)) {
        return Ok((network, notes));
    }
    let (other, _) = with_lengths(graph, version, tensors, sources, FREE_LENGTHS[1])?;
    let is_same = Saved::of(&network)? == Saved::of(&other)?
        && network
            .tensors()
            .iter()
            .zip(other.tensors())
            .all(|(ours, theirs)| ours.1.bytes() == theirs.1.bytes());
    ensure!(
        is_same,
        Unsupported,
        "what it computes for one agent depends on the size of the batch or on the number of steps"
    );
    Ok((network, notes))
}

fn with_lengths(
    graph: &Graph,
    version: i64,
    tensors: &Tensors,
    sources: &mut Sources<'_>,
    free: [usize; 2],
) -> Result<(Blueprint, Vec<String>)> {
    ensure!(
        version >= OLDEST_VERSION,
        Unsupported,
        "its operator set is {version}, and neurula reads {OLDEST_VERSION} and later"
    );
    ensure!(
        graph.node.len() <= MAX_NODES,
        Unsupported,
        "it has {} nodes, and neurula imports up to {MAX_NODES}",
        graph.node.len()
    );
    let mut values =
        HashMap::from_iter(tensors.iter().map(|(name, tensor)| (&**name, Value::Stored(tensor.clone()))));
    let mut inputs = graph.input.iter().filter(|port| !tensors.contains_key(&port.name));
    let (Some(input), Some(output)) = (inputs.next(), graph.output.first()) else {
        return Err(unsupported("its graph needs an input and an output"));
    };
    let signal =
        input_signal(input, free, graph.node.iter().any(|node| matches!(&*node.op_type, "GRU" | "LSTM")))?;
    let width = signal.width;
    values.insert(&input.name, Value::Signal(signal));
    values.extend(inputs.map(|port| (&*port.name, Value::State(port.name.as_str().into()))));
    let (tree, time, notes) = Default::default();
    let mut import = Import { version, sources, values, tree, numbers_left: MAX_NUMBERS, time, notes };
    graph.node.iter().for_each(|node| import.follow(node));

    let last = match import.values.get(&*output.name) {
        Some(Value::Signal(signal)) => signal.last,
        Some(Value::Refused(error, _)) => return Err((**error).clone()),
        _ => {
            return Err(unsupported(format!(
                "its output `{}` does not come from its first input",
                output.name
            )));
        }
    };
    let mut path = import.tree.path(None, last).expect("every transform comes from the input");
    let is_told =
        |link: &Option<usize>| import.tree.path(*link, last).is_some() || import.is_in_branch(&path, *link);
    let mut notes = BTreeSet::from_iter(
        import.notes.iter().filter(|(link, _)| is_told(link)).map(|(_, note)| note.clone()),
    );
    if let [.., Transform::ArgMax] = import.tree.transforms(&path)[..] {
        path.pop();
        while path
            .pop_if(|link| {
                matches!(import.tree.links[*link].transform, Transform::Softmax | Transform::LogSoftmax)
            })
            .is_some()
        {}
        notes.insert(
            "the network gives a score for each action, and the graph the number of the highest".into(),
        );
    }
    if graph.output.len() > 1 {
        notes.insert(format!(
            "the network gives the first of the graph's {} outputs, `{}`",
            graph.output.len(),
            output.name
        ));
    }
    let network = import
        .tree
        .blocks(&path, 0)?
        .into_iter()
        .fold(Network::builder(width), |network, block| network.layer(block));
    Ok((network.build()?, notes.into_iter().collect()))
}

/// The first dimension counts agents, unless it is the only one. So does the second, or it counts steps, if it is free or the
/// graph `is_recurrent`.
fn input_signal(input: &Port, free: [usize; 2], is_recurrent: bool) -> Result<Signal> {
    let lengths = input.shape().unwrap_or_default();
    let lead = match lengths[..] {
        [] | [_] => 0,
        [_, second, _, ..] if second.is_none() || (is_recurrent && lengths.len() != 4) => 2,
        _ => 1,
    };
    let length =
        |(dimension, length): (usize, &Option<usize>)| length.or(free[..lead].get(dimension).copied());
    let shape = lengths.iter().enumerate().map(length).collect::<Option<Vec<_>>>();
    let unsized_input = || {
        unsupported(format!(
            "its input `{}` must have a fixed shape, apart from the batch and the steps",
            input.name
        ))
    };
    let shape =
        shape.filter(|shape| (1..=MAX_DIMENSIONS).contains(&shape.len())).ok_or_else(unsized_input)?;
    ensure!(
        element_count(&shape)? <= u32::MAX as usize,
        Unsupported,
        "its input `{}` is too large",
        input.name
    );
    let rows = (0..lead)
        .map(|number| RowAxis { number, length: shape[number] })
        .filter(|row| row.length > 1)
        .collect();
    Ok(Signal {
        last: None,
        width: shape[lead..].iter().product(),
        shape,
        rows,
        is_integer: !input.holds_floats(),
    })
}

fn label(node: &Node) -> String {
    let name = Some(&node.name).filter(|name| !name.is_empty()).or(node.output.first());
    format!("node `{:.200}` ({:.100})", name.map_or("", |name| name), node.op_type)
}

impl<'a> Import<'a, '_> {
    /// Whether a transform is within a residual block of `path`.
    fn is_in_branch(&self, path: &[usize], link: Option<usize>) -> bool {
        let is_within = |own: &&Transform| matches!(own, Transform::Residual(end) if self.tree.path(link, Some(*end)).is_some());
        self.tree.transforms(path).iter().any(is_within)
    }

    fn follow(&mut self, node: &'a Node) {
        let inputs = Vec::from_iter(node.input.iter().filter_map(|name| self.values.get(&**name)));
        let inherited = inputs
            .iter()
            .find_map(|value| if let Value::Refused(error, _) = value { Some(error.clone()) } else { None });
        let mut shapes = inputs.iter().map(|value| value.shape());
        let shape = shapes
            .try_fold(Vec::new(), |all, shape| broadcast(&all, shape?).ok())
            .filter(|_| shapes::keeps_shape(node));
        let (mut outputs, error) = match inherited
            .filter(|_| node.op_type != "Shape" || inputs[0].shape().is_none())
        {
            Some(error) => (Vec::new(), error),
            None => match self.evaluate(node) {
                Ok(outputs) => {
                    (outputs, Rc::new(refusal(&label(node), &unsupported("a later output of it is used"))))
                }
                Err(error) => (Vec::new(), Rc::new(refusal(&label(node), &error))),
            },
        };
        outputs.resize(node.output.len(), Value::Refused(error, shape));
        self.values
            .extend(node.output.iter().map(|name| &**name).zip(outputs).filter(|(name, _)| !name.is_empty()));
    }

    fn evaluate(&mut self, node: &Node) -> Result<Vec<Value>> {
        ensure!(is_standard(&node.domain), Unsupported, "it is of the domain `{}`", node.domain);
        if matches!(&*node.op_type, "GRU" | "LSTM") {
            return self.recurrent(node);
        }
        let has =
            |is: fn(&Value) -> bool| node.input.iter().filter_map(|name| self.values.get(&**name)).any(is);
        let (has_signal, has_state) =
            (has(|own| matches!(own, Value::Signal(_))), has(|own| matches!(own, Value::State(_))));
        let value = match (self.reshape(node)?, has_signal) {
            (Some(value), _) => value,
            _ if has_state => {
                return Err(unsupported(
                    "it uses a second input, which can only be the state of a GRU or LSTM node",
                ));
            }
            (None, true) => Value::Signal(self.transform(node)?),
            (None, false) => self.fold(node)?,
        };
        let shape = value.shape().unwrap_or_default();
        ensure!(
            shape.len() <= MAX_DIMENSIONS,
            Unsupported,
            "its result has over {MAX_DIMENSIONS} dimensions"
        );
        element_count(shape).map(drop).map(|()| vec![value])
    }

    /// Counts the numbers of an array of this `shape` that is about to be made or read.
    fn spend(&mut self, shape: &[usize]) -> Result<()> {
        let count = extent(shape)?;
        let exhausted =
            || unsupported(format!("the graph is too large: an import takes up to {MAX_NUMBERS} numbers"));
        self.numbers_left = self.numbers_left.checked_sub(count).ok_or_else(exhausted)?;
        Ok(())
    }

    fn has_input(node: &Node, number: usize) -> bool {
        node.input.get(number).is_some_and(|name| !name.is_empty())
    }

    fn value(&self, node: &Node, number: usize) -> Result<Value> {
        let value = node.input.get(number).and_then(|name| self.values.get(&**name));
        value.cloned().ok_or_else(|| Error::Missing(format!("its input {number} is missing")))
    }

    fn signal(&self, node: &Node, number: usize) -> Result<Signal> {
        match self.value(node, number)? {
            Value::Signal(signal) => Ok(signal),
            _ => Err(unsupported(format!("its input {number} must come from the graph's first input"))),
        }
    }

    /// With whether it holds integers.
    fn typed_constant(&mut self, node: &Node, number: usize) -> Result<(Rc<Array>, bool)> {
        let value = self.value(node, number)?;
        self.spend(value.shape().unwrap_or_default())?;
        match value {
            Value::Constant(array, is_integer) => Ok((array, is_integer)),
            Value::Stored(tensor) => {
                let mut values = vec![0.0; tensor.len()];
                tensor.dtype().decode_f64(&tensor.contents(), &mut values);
                let array =
                    Array::from_shape_vec(tensor.shape(), values).expect("the values fill their shape");
                Ok((Rc::new(array), !tensor.dtype().is_float()))
            }
            _ => Err(unsupported(format!("its input {number} must be a constant"))),
        }
    }

    fn constant(&mut self, node: &Node, number: usize) -> Result<Rc<Array>> {
        Ok(self.typed_constant(node, number)?.0)
    }

    /// A few that are an input, or in older versions an attribute of this `name`.
    fn integers(&mut self, node: &Node, number: usize, name: &str) -> Result<Option<Vec<i64>>> {
        let integers = match Self::has_input(node, number) {
            true => Some(Vec::from_iter(self.constant(node, number)?.iter().map(|&value| value as i64))),
            false => node.attribute(name).map(|attribute| attribute.ints.clone()),
        };
        ensure!(
            integers.as_ref().is_none_or(|all| all.len() <= MAX_DIMENSIONS),
            Unsupported,
            "its `{name}` are too many"
        );
        Ok(integers)
    }

    /// `signal` after the `transform` of a `node`, which leaves its shape as it is.
    fn then(&mut self, signal: Signal, node: &Node, transform: Transform) -> Result<Signal> {
        self.spend(&[signal.width])?;
        let tensor = |name: &String| {
            let is_constant =
                matches!(self.values.get(&**name), Some(Value::Stored(_) | Value::Constant(..)));
            name.strip_suffix(".weight")
                .or(name.strip_suffix(".bias"))
                .filter(|_| is_constant)
                .map(String::from)
        };
        let scope = node.name.rsplit('/').nth(1).filter(|scope| !scope.is_empty()).map(String::from);
        let (parent, width, tensor_name) = (signal.last, signal.width, node.input.iter().find_map(tensor));
        self.tree.links.push(Link { parent, transform, width, node: label(node), tensor_name, scope });
        Ok(Signal { last: Some(self.tree.links.len() - 1), ..signal })
    }
}

/// In f32.
fn tensor(array: ndarray::ArrayViewD<'_, f64>) -> Result<Tensor> {
    Tensor::new(array.shape(), &Vec::from_iter(array.iter().map(|&value| value as f32)))
}
