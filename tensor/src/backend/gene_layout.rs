//! Where the genes that evolve lie: in a strategy's vector, and in a row of a [`GenePool`](crate::GenePool).
//!
//! A vector has its tensors end to end, each row-major. A row has each transposed, as the backends store weights and as
//! [`Birth`](crate::Birth) numbers the noise, and padded with zeros to whole blocks.

use std::ops::Range;

use rayon::prelude::*;

use crate::Parameter;

/// A tensor that evolves.
#[derive(Clone, Debug)]
pub struct Segment {
    /// Its place among all the network's tensors, which also picks its stream of noise.
    pub index: usize,
    /// Its declaration.
    pub parameter: Parameter,
    /// Where it lies in a vector.
    pub range: Range<usize>,
    /// Where it starts in a row.
    pub offset: usize,
}

/// The tensors that evolve, in the order of the genome.
#[derive(Clone, Debug, Default)]
pub struct GeneLayout {
    segments: Vec<Segment>,
    dimensions: usize,
    row_length: usize,
}

impl GeneLayout {
    /// The genes that share sixteen Box-Muller pairs.
    pub const BLOCK: usize = 32;
    /// The fewest genes that are worth another thread.
    pub const TASK_GENES: usize = 1 << 14;

    /// Of those `parameters` that evolve.
    pub fn of(parameters: &[Parameter]) -> Self {
        let mut layout = Self::default();
        for (index, parameter) in parameters.iter().enumerate().filter(|entry| entry.1.evolves()) {
            let (range, offset) =
                (layout.dimensions..layout.dimensions + parameter.genes.len(), layout.row_length);
            layout.dimensions = range.end;
            layout.row_length += range.len().next_multiple_of(Self::BLOCK);
            layout.segments.push(Segment { index, parameter: parameter.clone(), range, offset });
        }
        layout
    }

    /// Its tensors.
    pub fn segments(&self) -> &[Segment] {
        &self.segments
    }

    /// The length of a vector.
    pub fn dimensions(&self) -> usize {
        self.dimensions
    }

    /// The length of a row.
    pub fn row_length(&self) -> usize {
        self.row_length
    }

    /// The tensors in a `stretch` of whole blocks of a row, each with its genes there, without the padding.
    pub fn within(&self, stretch: Range<usize>) -> impl Iterator<Item = (&Segment, Range<usize>)> {
        let first =
            self.segments.partition_point(|segment| segment.offset + segment.range.len() <= stretch.start);
        self.segments[first..].iter().take_while(move |segment| segment.offset < stretch.end).map(
            move |segment| {
                let end = segment.range.len().min(stretch.end - segment.offset);
                (segment, stretch.start.saturating_sub(segment.offset)..end)
            },
        )
    }

    /// Writes a vector as a row. The padding stays as it is.
    pub fn pack(&self, vector: &[f32], row: &mut [f32]) {
        for Segment { parameter, range, offset, .. } in &self.segments {
            transpose(&vector[range.clone()], &mut row[*offset..][..range.len()], parameter.matrix());
        }
    }

    /// Writes a row as a vector.
    pub fn unpack<T: From<f32>>(&self, row: &[f32], vector: &mut [T]) {
        assert_eq!(vector.len(), self.dimensions, "the values are as long as the space");
        for Segment { parameter, range, offset, .. } in &self.segments {
            let [rows, columns] = parameter.matrix();
            transpose(&row[*offset..][..range.len()], &mut vector[range.clone()], [columns, rows]);
        }
    }

    /// [`GeneLayout::pack`] for vectors and rows that lie end to end. Threads share the work if there is much.
    pub fn pack_all(&self, vectors: &[f32], rows: &mut [f32]) {
        let pairs = vectors.par_chunks(self.dimensions).zip(rows.par_chunks_mut(self.row_length));
        pairs.with_min_len(self.rows_per_task()).for_each(|(vector, row)| self.pack(vector, row));
    }

    /// The same for [`GeneLayout::unpack`].
    pub fn unpack_all(&self, rows: &[f32], vectors: &mut [f32]) {
        let pairs = rows.par_chunks(self.row_length).zip(vectors.par_chunks_mut(self.dimensions));
        pairs.with_min_len(self.rows_per_task()).for_each(|(row, vector)| self.unpack(row, vector));
    }

    /// The fewest rows that are worth another thread.
    pub fn rows_per_task(&self) -> usize {
        Self::TASK_GENES.div_ceil(self.row_length.max(1))
    }

    /// A row as a new vector.
    pub fn unpacked(&self, row: &[f32]) -> Vec<f32> {
        let mut vector = vec![0.0; self.dimensions];
        self.unpack(row, &mut vector);
        vector
    }
}

/// `source` has this shape. A band of its rows stays in the cache while their columns are written.
fn transpose<T: From<f32>>(source: &[f32], target: &mut [T], [rows, columns]: [usize; 2]) {
    const BAND: usize = 16;
    if rows == 1 || columns == 1 {
        return target.iter_mut().zip(source).for_each(|(target, &value)| *target = value.into());
    }
    for (first, band) in (0..).step_by(BAND).zip(source.chunks(BAND * columns)) {
        for (column, target) in target.chunks_exact_mut(rows).enumerate() {
            let pairs = target[first..].iter_mut().zip(band.chunks_exact(columns));
            pairs.for_each(|(target, row)| *target = row[column].into());
        }
    }
}
