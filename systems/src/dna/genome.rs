//! A network's parameters as one flat vector, and what lies where in it.
//!
//! The order is that of the layers, and within a layer that of its documentation. No backend, dtype or packing changes it, so a
//! genome can be stored, and given to any agent of a network with the same layout.

use std::{fmt::Write, ops::Range, sync::Arc};

use neurula_tensor::{
    Error, Graph, GraphInternals, Noise, Result, WIRING_COLUMNS, Wiring, WiringInternals, element_count,
    ensure, is_wiring_table, require_version,
};
use serde::{Deserialize, Serialize};

/// One tensor of a [`Layout`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// The layer's name, a dot, and the tensor's name in that layer.
    pub name: String,
    /// The shape, as PyTorch would have it.
    pub shape: Vec<usize>,
    /// Where its values lie in the genome, row-major.
    pub range: Range<usize>,
}

/// The tensors of a genome: layers in order, and each layer's tensors in the order that its documentation
/// lists them. A tied tensor appears once. No backend, dtype or packing changes a layout.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout(Vec<Entry>);

impl Layout {
    pub(crate) fn empty() -> Self {
        Self(Vec::new())
    }

    pub(crate) fn of(graph: &Graph) -> Self {
        let entries = graph.parameters().iter();
        Self(
            entries
                .map(|p| Entry { name: p.name.clone(), shape: p.shape.clone(), range: p.genes.clone() })
                .collect(),
        )
    }

    /// The tensors, in order.
    pub fn entries(&self) -> &[Entry] {
        &self.0
    }

    /// The number of parameters.
    pub fn len(&self) -> usize {
        self.0.last().map_or(0, |entry| entry.range.end)
    }

    /// Whether there are no parameters.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A hash that is the same on every machine and in every release: 64-bit FNV-1a over a line of text
    /// for each tensor, such as `0.weight:32,16` followed by a line feed.
    pub fn hash(&self) -> u64 {
        let mut text = String::new();
        for Entry { name, shape, .. } in &self.0 {
            text.extend([name, ":"]);
            for (index, size) in shape.iter().enumerate() {
                write!(text, "{}{size}", if index == 0 { "" } else { "," }).expect("a string takes any text");
            }
            text.push('\n');
        }
        let mix = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
        text.bytes().fold(0xcbf2_9ce4_8422_2325, mix)
    }

    /// The stream that goes into the ids of children, for a network with this `seed`.
    pub(crate) fn species(&self, seed: u64) -> Noise {
        Noise::new(self.hash()).fork(seed)
    }

    /// Fails, with the first difference, unless this is a network's layout.
    pub(crate) fn require(&self, network: &Self) -> Result<()> {
        let Some(index) = (0..self.0.len().max(network.0.len())).find(|&i| self.0.get(i) != network.0.get(i))
        else {
            return Ok(());
        };
        let [found, expected] = [self, network].map(|layout| {
            layout
                .0
                .get(index)
                .map_or("nothing".to_owned(), |entry| format!("`{}` {:?}", entry.name, entry.shape))
        });
        Err(Error::Invalid(format!(
            "the genome is of another network: it has {found} where this one has {expected}"
        )))
    }

    /// As [`Genome::distance`], for the values of two genomes with this layout.
    pub(crate) fn distance(&self, a: &[f32], b: &[f32]) -> Result<f32> {
        let (mut squares, mut wirings) = (0.0, 0.0);
        for Entry { name, shape, range } in &self.0 {
            let [a, b] = [a, b].map(|values| &values[range.clone()]);
            if is_wiring_table(name, shape) {
                wirings += read_wiring(name, a)?.distance(&read_wiring(name, b)?);
            } else {
                squares += squared_distance(a, b);
            }
        }
        Ok(squares.sqrt() as f32 + wirings)
    }

    fn wiring(&self, layer: &str) -> Result<&Entry> {
        let is_its = |entry: &&Entry| {
            is_wiring_table(&entry.name, &entry.shape) && entry.name.strip_suffix(".wiring") == Some(layer)
        };
        self.0
            .iter()
            .find(is_its)
            .ok_or_else(|| Error::Missing(format!("the genome has no topology layer `{layer}`")))
    }

    fn range(&self, name: &str) -> Option<Range<usize>> {
        self.0.iter().find(|entry| entry.name == name).map(|entry| entry.range.clone())
    }
}

fn read_wiring(name: &str, table: &[f32]) -> Result<Wiring> {
    Wiring::from_table(table).map_err(|error| Error::Invalid(format!("`{name}` is damaged: {error}")))
}

/// Eight sums side by side, which the compiler can keep in vectors.
fn squared_distance(a: &[f32], b: &[f32]) -> f64 {
    let square = |a: f32, b: f32| f64::from(a - b).powi(2);
    let ((a, a_rest), (b, b_rest), mut sums) = (a.as_chunks::<8>(), b.as_chunks::<8>(), [0.0; 8]);
    for (a, b) in a.iter().zip(b) {
        sums = std::array::from_fn(|lane| sums[lane] + square(a[lane], b[lane]));
    }
    sums.into_iter().chain(a_rest.iter().zip(b_rest).map(|(&a, &b)| square(a, b))).sum()
}

/// Every parameter of a network or an agent, as an owned value that serde can store.
///
/// The values are `f32`, which holds every weight dtype exactly.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "Stored", try_from = "Stored")]
pub struct Genome {
    layout: Arc<Layout>,
    values: Vec<f32>,
}

impl Genome {
    /// A genome of `values`, which must be as many as the layout has.
    pub fn new(layout: impl Into<Arc<Layout>>, values: Vec<f32>) -> Result<Self> {
        let layout = layout.into();
        if values.len() != layout.len() {
            return Err(Error::shape("the genome", &[layout.len()], &[values.len()]));
        }
        Ok(Self { layout, values })
    }

    /// For `values` that were made from the layout.
    pub(crate) fn whole(layout: impl Into<Arc<Layout>>, values: Vec<f32>) -> Self {
        Self::new(layout, values).expect("the values follow the layout")
    }

    /// What lies where.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// All the values.
    pub fn values(&self) -> &[f32] {
        &self.values
    }

    /// All the values, for editing.
    pub fn values_mut(&mut self) -> &mut [f32] {
        &mut self.values
    }

    /// The values of one tensor, by its full name.
    pub fn tensor(&self, name: &str) -> Option<&[f32]> {
        Some(&self.values[self.layout.range(name)?])
    }

    /// The values of one tensor, for editing.
    pub fn tensor_mut(&mut self, name: &str) -> Option<&mut [f32]> {
        Some(&mut self.values[self.layout.range(name)?])
    }

    /// The Euclidean distance to an `other` genome with the same layout, plus the [compatibility distance](Wiring::distance)
    /// of each of their wirings.
    pub fn distance(&self, other: &Self) -> Result<f32> {
        other.layout.require(&self.layout)?;
        self.layout.distance(&self.values, &other.values)
    }

    /// The nodes and links of the `Topology` layer with this name.
    pub fn wiring(&self, layer: &str) -> Result<Wiring> {
        let Entry { name, range, .. } = self.layout.wiring(layer)?;
        read_wiring(name, &self.values[range.clone()])
    }

    /// Replaces them. Whether the layer allows this wiring is checked when the genome is given to a network or an agent.
    pub fn set_wiring(&mut self, layer: &str, wiring: &Wiring) -> Result<()> {
        let Entry { name, range, .. } = self.layout.wiring(layer)?;
        let (genes, room) =
            (wiring.nodes().len() + wiring.links().len(), (range.len() / WIRING_COLUMNS).saturating_sub(1));
        ensure!(
            genes <= room,
            Invalid,
            "the wiring has {genes} nodes and links, but `{name}` has room for {room}"
        );
        wiring.write_table(&mut self.values[range.clone()]);
        Ok(())
    }
}

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    tensors: Vec<(String, Vec<usize>)>,
    values: Vec<f32>,
}

impl From<Genome> for Stored {
    fn from(Genome { layout, values }: Genome) -> Self {
        let tensors = layout.0.iter().map(|entry| (entry.name.clone(), entry.shape.clone())).collect();
        Self { version: VERSION, tensors, values }
    }
}

impl TryFrom<Stored> for Genome {
    type Error = Error;

    fn try_from(Stored { version, tensors, values }: Stored) -> Result<Self> {
        require_version("the genome", version.into(), VERSION)?;
        let mut layout = Layout(Vec::new());
        for (name, shape) in tensors {
            let range = layout.len()..layout.len().saturating_add(element_count(&shape)?);
            layout.0.push(Entry { name, shape, range });
        }
        Self::new(layout, values)
    }
}
