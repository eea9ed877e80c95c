//! The parts of ONNX's protobuf messages that neurula reads or writes. The decoder passes over all other fields.

use neurula_tensor::{Error, Result, ensure};
use prost::{
    Message,
    bytes::{Buf, Bytes},
};

/// The keys, lengths and numbers of a file, apart from its tensors' bytes. They bound the memory that decoding takes.
const MAX_FIELDS: usize = 1 << 21;

/// Codes of element types.
pub const FLOAT: i32 = 1;
pub const INT64: i32 = 7;
pub const FLOAT16: i32 = 10;
pub const DOUBLE: i32 = 11;
pub const BOOL: i32 = 9;
pub const BFLOAT16: i32 = 16;
pub const FLOATS: [i32; 4] = [FLOAT, FLOAT16, DOUBLE, BFLOAT16];

#[derive(Clone, PartialEq, Message)]
pub struct Model {
    #[prost(int64, tag = "1")]
    pub ir_version: i64,
    #[prost(string, tag = "2")]
    pub producer_name: String,
    #[prost(message, optional, tag = "7")]
    pub graph: Option<Graph>,
    #[prost(message, repeated, tag = "8")]
    pub opset_import: Vec<OperatorSet>,
    #[prost(message, repeated, tag = "14")]
    pub metadata_props: Vec<Property>,
}

#[derive(Clone, PartialEq, Message)]
pub struct OperatorSet {
    #[prost(string, tag = "1")]
    pub domain: String,
    #[prost(int64, tag = "2")]
    pub version: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Property {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(string, tag = "2")]
    pub value: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Graph {
    #[prost(message, repeated, tag = "1")]
    pub node: Vec<Node>,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(message, repeated, tag = "5")]
    pub initializer: Vec<Initializer>,
    #[prost(message, repeated, tag = "11")]
    pub input: Vec<Port>,
    #[prost(message, repeated, tag = "12")]
    pub output: Vec<Port>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Node {
    #[prost(string, repeated, tag = "1")]
    pub input: Vec<String>,
    #[prost(string, repeated, tag = "2")]
    pub output: Vec<String>,
    #[prost(string, tag = "3")]
    pub name: String,
    #[prost(string, tag = "4")]
    pub op_type: String,
    #[prost(message, repeated, tag = "5")]
    pub attribute: Vec<Attribute>,
    #[prost(string, tag = "7")]
    pub domain: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Attribute {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(float, optional, tag = "2")]
    pub f: Option<f32>,
    #[prost(int64, optional, tag = "3")]
    pub i: Option<i64>,
    #[prost(bytes = "vec", optional, tag = "4")]
    pub s: Option<Vec<u8>>,
    #[prost(message, optional, boxed, tag = "5")]
    pub t: Option<Box<Initializer>>,
    #[prost(float, repeated, tag = "7")]
    pub floats: Vec<f32>,
    #[prost(int64, repeated, tag = "8")]
    pub ints: Vec<i64>,
    #[prost(int32, tag = "20")]
    pub kind: i32,
}

/// A `TensorProto`. Packed floats have the same bytes as raw ones.
#[derive(Clone, PartialEq, Message)]
pub struct Initializer {
    #[prost(int64, repeated, tag = "1")]
    pub dims: Vec<i64>,
    #[prost(int32, tag = "2")]
    pub data_type: i32,
    #[prost(bytes = "bytes", tag = "4")]
    pub float_data: Bytes,
    #[prost(int32, repeated, tag = "5")]
    pub int32_data: Vec<i32>,
    #[prost(int64, repeated, tag = "7")]
    pub int64_data: Vec<i64>,
    #[prost(string, tag = "8")]
    pub name: String,
    #[prost(bytes = "bytes", tag = "9")]
    pub raw_data: Bytes,
    #[prost(bytes = "bytes", tag = "10")]
    pub double_data: Bytes,
    #[prost(message, repeated, tag = "13")]
    pub external_data: Vec<Property>,
}

/// A `ValueInfoProto`.
#[derive(Clone, PartialEq, Message)]
pub struct Port {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, optional, tag = "2")]
    pub kind: Option<Type>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Type {
    #[prost(message, optional, tag = "1")]
    pub tensor_type: Option<TensorType>,
}

#[derive(Clone, PartialEq, Message)]
pub struct TensorType {
    #[prost(int32, tag = "1")]
    pub elem_type: i32,
    #[prost(message, optional, tag = "2")]
    pub shape: Option<Shape>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Shape {
    #[prost(message, repeated, tag = "1")]
    pub dim: Vec<Dimension>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Dimension {
    #[prost(int64, optional, tag = "1")]
    pub dim_value: Option<i64>,
    #[prost(string, optional, tag = "2")]
    pub dim_param: Option<String>,
}

impl Model {
    /// Its tensors' bytes are parts of `bytes`.
    pub fn read(bytes: Bytes) -> Result<Self> {
        let mut metered = Metered { bytes, reads: 0 };
        let model = Self::decode(&mut metered);
        ensure!(
            metered.reads <= MAX_FIELDS,
            Unsupported,
            "it has over {MAX_FIELDS} fields besides its weights"
        );
        model.map_err(|error| Error::Format(format!("it is truncated, or no ONNX file: {error}")))
    }
}

/// Bytes that end early if they are read in too many pieces.
struct Metered {
    bytes: Bytes,
    reads: usize,
}

impl Buf for Metered {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
        self.reads += 1;
        // The last few bytes of a file are read one by one, by a loop that has counted them beforehand.
        if self.reads > MAX_FIELDS && self.bytes.len() > 16 {
            self.bytes.clear();
        }
    }

    fn copy_to_bytes(&mut self, count: usize) -> Bytes {
        self.bytes.split_to(count)
    }
}

impl Node {
    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attribute.iter().find(|attribute| attribute.name == name)
    }

    pub fn integer(&self, name: &str, default: i64) -> i64 {
        self.attribute(name).map_or(default, |attribute| attribute.i.unwrap_or(0))
    }

    pub fn float(&self, name: &str, default: f32) -> f32 {
        self.attribute(name).map_or(default, |attribute| attribute.f.unwrap_or(0.0))
    }

    /// Whether the attribute is missing, or is this `word`.
    pub fn has_usual(&self, name: &str, word: &str) -> bool {
        self.attribute(name).is_none_or(|attribute| attribute.s.as_deref() == Some(word.as_bytes()))
    }
}

impl Port {
    /// One of shape `[batch, width]`.
    pub fn rows(name: &str, elem_type: i32, width: usize) -> Self {
        let batch = Dimension { dim_value: None, dim_param: Some("batch".into()) };
        let shape = Shape { dim: vec![batch, Dimension { dim_value: Some(width as i64), dim_param: None }] };
        Self {
            name: name.into(),
            kind: Some(Type { tensor_type: Some(TensorType { elem_type, shape: Some(shape) }) }),
        }
    }

    pub fn holds_floats(&self) -> bool {
        self.kind
            .as_ref()
            .and_then(|kind| kind.tensor_type.as_ref())
            .is_some_and(|own| FLOATS.contains(&own.elem_type))
    }

    /// Each dimension's length, unless that is free.
    pub fn shape(&self) -> Option<Vec<Option<usize>>> {
        let dimensions = &self.kind.as_ref()?.tensor_type.as_ref()?.shape.as_ref()?.dim;
        Some(
            dimensions
                .iter()
                .map(|own| own.dim_value?.try_into().ok().filter(|&length| length > 0))
                .collect(),
        )
    }
}
