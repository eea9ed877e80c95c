//! What the importer knows of each value of a graph.
//!
//! A free dimension is given a length, so that every shape is concrete and whatever computes shapes is a constant. A value that
//! depends on the input is a [`Signal`]: rows, one for each agent and step, of which each went through the same transforms.

use std::rc::Rc;

use ndarray::ArrayD;
use neurula_tensor::{Error, Result, Tensor, ensure};

/// Integers are exact in it, as far as they index anything.
pub type Array = ArrayD<f64>;

#[derive(Clone)]
pub enum Value {
    /// An initializer that has not been read yet.
    Stored(Tensor),
    /// With whether its elements are integers.
    Constant(Rc<Array>, bool),
    Signal(Signal),
    /// Another input of the graph, or a part of it, which only a recurrent node can use.
    State(Rc<str>),
    /// It matters only if the output needs it. Its shape may be known all the same.
    Refused(Rc<Error>, Option<Vec<usize>>),
}

impl Value {
    pub fn shape(&self) -> Option<&[usize]> {
        match self {
            Self::Stored(tensor) => Some(tensor.shape()),
            Self::Constant(array, _) => Some(array.shape()),
            Self::Signal(signal) => Some(&signal.shape),
            Self::State(_) => None,
            Self::Refused(_, shape) => shape.as_deref(),
        }
    }
}

/// A dimension of the input that counts agents or steps, and is longer than 1.
#[derive(Clone, Copy, PartialEq)]
pub struct RowAxis {
    pub number: usize,
    pub length: usize,
}

/// Its shape starts with dimensions that count the rows, and ends with those of one row.
#[derive(Clone, PartialEq)]
pub struct Signal {
    /// Its last transform in the tree of all, or none for the input itself.
    pub last: Option<usize>,
    pub shape: Vec<usize>,
    /// The numbers in a row.
    pub width: usize,
    /// In the order in which they run.
    pub rows: Vec<RowAxis>,
    /// Whether it is an input of integers that has not been cast yet.
    pub is_integer: bool,
}

pub fn unsupported(cause: impl Into<String>) -> Error {
    Error::Unsupported(cause.into())
}

/// The place of an `axis` that may count from the end.
pub fn axis(axis: i64, rank: usize) -> Result<usize> {
    let place = if axis < 0 { axis.saturating_add(rank as i64) } else { axis };
    usize::try_from(place)
        .ok()
        .filter(|&place| place < rank)
        .ok_or_else(|| unsupported(format!("{axis} is out of range")))
}

/// The shape to which these two broadcast.
pub fn broadcast(a: &[usize], b: &[usize]) -> Result<Vec<usize>> {
    let length = |shape: &[usize], back: usize| shape.iter().nth_back(back).copied().unwrap_or(1);
    let common = |back| match (length(a, back), length(b, back)) {
        (1, length) | (length, 1) => Ok(length),
        (ours, theirs) if ours == theirs => Ok(ours),
        _ => Err(unsupported(format!("the shapes {a:?} and {b:?} do not fit each other"))),
    };
    (0..a.len().max(b.len())).rev().map(common).collect()
}

impl Signal {
    /// How many of the first dimensions count rows.
    pub fn lead(&self) -> usize {
        self.try_lead().expect("reshaping has checked it")
    }

    fn try_lead(&self) -> Option<usize> {
        (0..=self.shape.len()).find(|&lead| self.shape[lead..].iter().product::<usize>() == self.width)
    }

    /// The same numbers in another `shape`, which has as many.
    pub fn reshaped(&self, shape: Vec<usize>) -> Result<Self> {
        let reshaped = Self { shape, ..self.clone() };
        ensure!(
            reshaped.try_lead().is_some(),
            Unsupported,
            "it mixes the numbers of different agents or steps"
        );
        Ok(reshaped)
    }

    /// The dimensions that are the [`Signal::rows`], unless a reshape has merged or split those.
    pub fn row_dimensions(&self) -> Result<Vec<usize>> {
        let long = Vec::from_iter((0..self.lead()).filter(|&dimension| self.shape[dimension] > 1));
        let are_same =
            long.iter().map(|&dimension| self.shape[dimension]).eq(self.rows.iter().map(|row| row.length));
        ensure!(are_same, Unsupported, "its agents and its steps are not in dimensions of their own");
        Ok(long)
    }

    pub fn transposed(&self, order: &[usize]) -> Result<Self> {
        let (lead, rows) = (self.lead(), self.row_dimensions()?);
        let long = Vec::from_iter(order.iter().copied().filter(|&dimension| self.shape[dimension] > 1));
        let (first, features) = long.split_at(rows.len());
        ensure!(
            features.is_sorted() && features.iter().all(|&dimension| dimension >= lead),
            Unsupported,
            "it reorders the numbers within a row, which no layer does; an image must come as [channel, y, x]"
        );
        let row =
            |dimension| self.rows[rows.iter().position(|own| own == dimension).expect("it is no feature")];
        let shape = order.iter().map(|&dimension| self.shape[dimension]).collect();
        Ok(Self { shape, rows: first.iter().map(row).collect(), ..self.clone() })
    }

    /// Fails unless this dimension is a whole row.
    pub fn require_row(&self, dimension: i64) -> Result<()> {
        let dimension = axis(dimension, self.shape.len())?;
        let is_row = self.shape[dimension] == self.width
            && self.shape[dimension..].iter().product::<usize>() == self.width;
        ensure!(
            is_row,
            Unsupported,
            "it works along dimension {dimension} of {:?}, and a layer along a whole row",
            self.shape
        );
        Ok(())
    }

    /// What a `constant` that broadcasts to it gives each number of a row.
    pub fn per_feature(&self, constant: &Array) -> Result<Vec<f32>> {
        let mut view = constant.view();
        while view.ndim() < self.shape.len() {
            view.insert_axis_inplace(ndarray::Axis(0));
        }
        let lead = self.lead();
        for _ in 0..lead {
            let first = view.clone().index_axis_move(ndarray::Axis(0), 0);
            ensure!(
                view.outer_iter().all(|other| other == first),
                Unsupported,
                "its constant differs between agents or steps"
            );
            view = first;
        }
        let row = view.broadcast(&self.shape[lead..]).expect("the caller has checked the shapes");
        Ok(row.iter().map(|&value| value as f32).collect())
    }
}
