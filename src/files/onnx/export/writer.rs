//! A graph that is being written, and short ways to add its nodes.
//!
//! A value is known by its name. Those that the exporter makes up start with a slash, and so differ from every tensor's.

use std::cell::RefCell;

use foldhash::HashMap;
use neurula_tensor::Activation;

use crate::files::onnx::messages::{Attribute, FLOAT, Graph, INT64, Initializer, Node, Port};

pub const OWN: &str = "/";
pub const INPUT: &str = "input";

pub type Name = String;
/// Its type, its shape and its bytes.
type Constant = (i32, Vec<i64>, Vec<u8>);

/// The value of an attribute.
#[derive(Clone, Copy)]
pub enum Setting<'a> {
    Integer(i64),
    Integers(&'a [usize]),
}

#[derive(Default)]
pub struct Writer {
    graph: RefCell<Graph>,
    constants: RefCell<HashMap<Constant, Name>>,
    /// The layer that new nodes are named after.
    pub layer: RefCell<String>,
}

impl Writer {
    pub fn finish(self) -> Graph {
        Graph { name: "network".into(), ..self.graph.into_inner() }
    }

    pub fn initializer(&self, name: &str, data_type: i32, dims: Vec<i64>, bytes: Vec<u8>) {
        let initializer = Initializer {
            name: name.into(),
            data_type,
            dims,
            raw_data: bytes.into(),
            ..Initializer::default()
        };
        self.graph.borrow_mut().initializer.push(initializer);
    }

    fn constant(&self, data_type: i32, dims: Vec<i64>, bytes: Vec<u8>) -> Name {
        let mut constants = self.constants.borrow_mut();
        let name = format!("{OWN}constant_{}", constants.len());
        let add = |(_, dims, bytes): &(_, Vec<i64>, Vec<u8>)| {
            self.initializer(&name, data_type, dims.clone(), bytes.clone());
            name.clone()
        };
        constants.entry((data_type, dims, bytes)).or_insert_with_key(add).clone()
    }

    pub fn scalar(&self, value: f32) -> Name {
        self.constant(FLOAT, Vec::new(), value.to_le_bytes().into())
    }

    pub fn floats(&self, values: &[f32]) -> Name {
        self.constant(FLOAT, vec![values.len() as i64], bytemuck::cast_slice(values).into())
    }

    pub fn integers(&self, values: impl IntoIterator<Item = i64>) -> Name {
        let bytes = Vec::from_iter(values.into_iter().flat_map(i64::to_le_bytes));
        self.constant(INT64, vec![bytes.len() as i64 / 8], bytes)
    }

    /// A node with this many `outputs`, of which it returns the first.
    pub fn node(
        &self,
        operator: &str,
        inputs: &[&str],
        settings: &[(&str, Setting<'_>)],
        outputs: usize,
    ) -> Name {
        let attribute = |&(name, setting): &(&str, Setting<'_>)| {
            let plain = Attribute { name: name.into(), ..Attribute::default() };
            match setting {
                Setting::Integer(number) => Attribute { i: Some(number), kind: 2, ..plain },
                Setting::Integers(all) => {
                    Attribute { ints: all.iter().map(|&own| own as i64).collect(), kind: 7, ..plain }
                }
            }
        };
        let nodes = &mut self.graph.borrow_mut().node;
        let name = format!("{OWN}{}/{operator}_{}", self.layer.borrow(), nodes.len());
        nodes.push(Node {
            input: inputs.iter().map(|&input| input.into()).collect(),
            output: [name.clone()]
                .into_iter()
                .chain((1..outputs).map(|number| format!("{name}_{number}")))
                .collect(),
            name: name.clone(),
            op_type: operator.into(),
            attribute: settings.iter().map(attribute).collect(),
            domain: String::new(),
        });
        name
    }

    pub fn apply(&self, operator: &str, inputs: &[&str]) -> Name {
        self.node(operator, inputs, &[], 1)
    }

    /// A node with one attribute, which is an integer.
    pub fn apply_with(&self, operator: &str, inputs: &[&str], name: &str, value: i64) -> Name {
        self.node(operator, inputs, &[(name, Setting::Integer(value))], 1)
    }

    /// An `operator` of `x` and a number.
    pub fn by(&self, operator: &str, x: &str, number: f32) -> Name {
        self.apply(operator, &[x, &self.scalar(number)])
    }

    pub fn add(&self, a: &str, b: &str) -> Name {
        self.apply("Add", &[a, b])
    }

    pub fn multiply(&self, a: &str, b: &str) -> Name {
        self.apply("Mul", &[a, b])
    }

    pub fn clip(&self, x: &str, low: f32, high: f32) -> Name {
        self.apply("Clip", &[x, &self.scalar(low), &self.scalar(high)])
    }

    /// With this shape after a first dimension that takes the rest.
    pub fn rows(&self, x: &str, shape: &[usize]) -> Name {
        self.apply(
            "Reshape",
            &[x, &self.integers([-1].into_iter().chain(shape.iter().map(|&own| own as i64)))],
        )
    }

    /// A range of the last dimension.
    pub fn slice(&self, x: &str, start: usize, length: usize) -> Name {
        let [starts, ends, axes] =
            [start as i64, (start + length) as i64, -1].map(|own| self.integers([own]));
        self.apply("Slice", &[x, &starts, &ends, &axes])
    }

    /// Along the last dimension.
    pub fn concat(&self, values: &[impl AsRef<str>]) -> Name {
        self.apply_with("Concat", &Vec::from_iter(values.iter().map(AsRef::as_ref)), "axis", -1)
    }

    /// These places of the last dimension.
    pub fn gather(&self, x: &str, places: impl IntoIterator<Item = usize>) -> Name {
        self.apply_with(
            "Gather",
            &[x, &self.integers(places.into_iter().map(|place| place as i64))],
            "axis",
            -1,
        )
    }

    /// Over the last dimension, which stays with a length of 1.
    pub fn reduce(&self, operator: &str, x: &str, rank: usize) -> Name {
        match operator {
            "ReduceSum" => self.apply(operator, &[x, &self.integers([-1])]),
            _ => self.node(operator, &[x], &[("axes", Setting::Integers(&[rank - 1]))], 1),
        }
    }

    /// `[batch, 1]`
    pub fn zeros(&self) -> Name {
        let batch = self.slice(&self.apply("Shape", &[INPUT]), 0, 1);
        self.apply("ConstantOfShape", &[&self.concat(&[batch, self.integers([1])])])
    }

    pub fn input(&self, name: &str, elem_type: i32, width: usize) {
        self.graph.borrow_mut().input.push(Port::rows(name, elem_type, width));
    }

    /// Adds an input of `[batch, width]` that is zeros at the first step. [`Writer::keep`] must give its next value.
    pub fn state(&self, width: usize) -> Name {
        let name = format!("state_{}", self.graph.borrow().input.len() - 1);
        self.input(&name, FLOAT, width);
        self.graph.borrow_mut().output.push(Port::rows(&format!("next_{name}"), FLOAT, width));
        name
    }

    pub fn keep(&self, state: &str, next: &str) {
        self.rename(next, format!("next_{state}"));
    }

    pub fn output(&self, value: &str, width: usize) {
        self.rename(value, "output".into());
        self.graph.borrow_mut().output.insert(0, Port::rows("output", FLOAT, width));
    }

    fn rename(&self, value: &str, name: Name) {
        self.apply("Identity", &[value]);
        self.graph.borrow_mut().node.last_mut().expect("it has just been added").output = vec![name];
    }

    pub fn activate(&self, x: &str, activation: Activation) -> Name {
        let gated = |sign: &str| self.multiply(&self.by("Mul", x, 0.5), &self.by("Add", sign, 1.0));
        match activation {
            Activation::Identity => x.into(),
            Activation::Relu => self.apply("Relu", &[x]),
            Activation::Tanh => self.apply("Tanh", &[x]),
            Activation::Sigmoid => self.apply("Sigmoid", &[x]),
            Activation::Softplus => self.apply("Softplus", &[x]),
            Activation::Elu => self.apply("Elu", &[x]),
            Activation::Silu => self.multiply(x, &self.apply("Sigmoid", &[x])),
            Activation::Gelu => {
                gated(&self.apply("Erf", &[&self.by("Mul", x, std::f32::consts::FRAC_1_SQRT_2)]))
            }
            Activation::GeluTanh => {
                let cubic =
                    self.multiply(x, &self.by("Add", &self.by("Mul", &self.multiply(x, x), 0.044715), 1.0));
                gated(&self.apply("Tanh", &[&self.by("Mul", &cubic, std::f32::consts::FRAC_2_PI.sqrt())]))
            }
            _ => unreachable!("every activation has its nodes"),
        }
    }
}
