//! Rectangles of a row-major matrix, for reading and for writing from several threads.
//!
//! Tiles that lie side by side interleave in memory, so they cannot each have a `&mut` slice. A `SharedMatrix` hands
//! out a `Window` for each, whose bounds it checks, while its caller must show that no two overlap. Kernels then write
//! a row at a time in safe code.
#![allow(unsafe_code, reason = "tiles of one matrix interleave in memory, so slices cannot express them")]

use std::{marker::PhantomData, ops::Range};

/// Some neighbouring columns of a matrix, for reading.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    /// From the first column of row 0 on.
    pub values: &'a [f32],
    pub stride: usize,
    pub width: usize,
}

impl<'a> Rows<'a> {
    #[inline(always)]
    pub fn row(&self, row: usize) -> &'a [f32] {
        &self.values[row * self.stride..][..self.width]
    }

    /// Only `columns` of these columns.
    #[inline(always)]
    pub fn columns(self, columns: &Range<usize>) -> Self {
        Self { values: &self.values[columns.start..], stride: self.stride, width: columns.len() }
    }
}

/// A buffer that threads write through [`Window`]s that do not overlap.
#[derive(Clone, Copy)]
pub struct SharedMatrix<'a> {
    start: *mut f32,
    length: usize,
    borrow: PhantomData<&'a mut [f32]>,
}

// SAFETY: a matrix gives no access by itself, and `SharedMatrix::window` makes its caller rule out races.
unsafe impl Send for SharedMatrix<'_> {}
// SAFETY: as for `Send`.
unsafe impl Sync for SharedMatrix<'_> {}

impl<'a> SharedMatrix<'a> {
    pub fn new(values: &'a mut [f32]) -> Self {
        Self { start: values.as_mut_ptr(), length: values.len(), borrow: PhantomData }
    }

    /// Where a value lies, for prefetching.
    #[inline(always)]
    pub fn address(self, offset: usize) -> *const u8 {
        self.start.wrapping_add(offset).cast()
    }

    /// `height` rows of `width` values, `stride` apart, from `offset` on. Panics if they do not fit.
    ///
    /// # Safety
    /// No other window that shares a value with this one may be alive.
    #[inline(always)]
    pub unsafe fn window(self, offset: usize, [height, width]: [usize; 2], stride: usize) -> Window<'a> {
        assert!(width <= stride && (height == 0 || offset + (height - 1) * stride + width <= self.length));
        Window { start: self.start.wrapping_add(offset), height, width, stride, borrow: PhantomData }
    }
}

/// Sole access to a rectangle of a [`SharedMatrix`].
pub struct Window<'a> {
    start: *mut f32,
    height: usize,
    width: usize,
    stride: usize,
    borrow: PhantomData<&'a mut [f32]>,
}

impl<'a> Window<'a> {
    /// All of `values`, in rows of `width`.
    pub fn over(values: &'a mut [f32], width: usize) -> Self {
        let height = values.len() / width;
        Self { start: values.as_mut_ptr(), height, width, stride: width, borrow: PhantomData }
    }

    /// Only some of the rows.
    pub fn only(&mut self, rows: Range<usize>) -> Window<'_> {
        assert!(rows.end <= self.height);
        Window { start: self.start.wrapping_add(rows.start * self.stride), height: rows.len(), ..*self }
    }

    #[inline(always)]
    pub fn row(&mut self, row: usize) -> &mut [f32] {
        assert!(row < self.height);
        // SAFETY: `SharedMatrix::window` checked that every row is in bounds, and its caller that the rows are
        // ours alone. The slice borrows `self`, so only one is alive at a time.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(row * self.stride), self.width) }
    }

    /// A row followed by all the later ones, if there are no gaps between them.
    #[inline(always)]
    pub fn row_and_rest(&mut self, row: usize) -> &mut [f32] {
        assert!(row < self.height);
        let rows = if self.stride == self.width { self.height - row } else { 1 };
        // SAFETY: as in `row`; without gaps, every value up to the end of the last row is ours.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(row * self.stride), rows * self.width) }
    }

    /// The same values as one long row, if there are no gaps between the rows.
    #[inline(always)]
    pub fn flattened(&mut self) -> Window<'_> {
        let length = self.height * self.width;
        let (height, width) =
            if self.stride == self.width && length > 0 { (1, length) } else { (self.height, self.width) };
        Window { height, width, ..*self }
    }

    #[inline(always)]
    pub fn height(&self) -> usize {
        self.height
    }
}
