//! Finding the nearest of many places, in a square world whose edges wrap round.

pub type Point = [f32; 2];

/// Places, sorted into square cells.
pub struct Grid {
    size: f32,
    /// Along a side.
    cells: usize,
    /// Cell after cell, each with its index among those that were given.
    places: Vec<(usize, Point)>,
    /// Where each cell's begin, and where the last's end.
    starts: Vec<usize>,
}

impl Grid {
    /// The world has this `size`, which is several times the `range` of most searches.
    pub fn new(size: f32, range: f32, places: impl Iterator<Item = Point>) -> Self {
        let cells = (size / range) as usize;
        let mut grid = Self { size, cells, places: Vec::new(), starts: vec![0; cells * cells + 1] };
        let cell = |[x, y]: Point| grid.wrapped(grid.line(y)) * cells + grid.wrapped(grid.line(x));
        let given = Vec::from_iter(places.map(|place| (cell(place), place)));
        given.iter().for_each(|&(cell, _)| grid.starts[cell] += 1);
        (1..grid.starts.len()).for_each(|cell| grid.starts[cell] += grid.starts[cell - 1]);
        grid.places.resize(given.len(), Default::default());
        for (index, (cell, place)) in given.into_iter().enumerate().rev() {
            grid.starts[cell] -= 1;
            grid.places[grid.starts[cell]] = (index, place);
        }
        grid
    }

    /// The row or column of a coordinate, which may lie beyond the edges.
    fn line(&self, along: f32) -> isize {
        (along / self.size * self.cells as f32).floor() as isize
    }

    fn wrapped(&self, line: isize) -> usize {
        line.rem_euclid(self.cells as isize) as usize
    }

    /// The index of the nearest other place within `range` that `counts`, and the shortest way there.
    pub fn nearest(&self, from: Point, range: f32, counts: impl Fn(usize) -> bool) -> Option<(usize, Point)> {
        let wrap = |gap: f32| if gap.abs() > self.size / 2.0 { gap - self.size.copysign(gap) } else { gap };
        let [columns, rows] = from.map(|along| self.line(along - range)..self.line(along + range) + 1);
        let (mut least, mut nearest) = (range * range, None);
        for row in rows.map(|row| self.wrapped(row)) {
            for cell in columns.clone().map(|column| row * self.cells + self.wrapped(column)) {
                for &(index, place) in &self.places[self.starts[cell]..self.starts[cell + 1]] {
                    let [x, y] = [wrap(place[0] - from[0]), wrap(place[1] - from[1])];
                    let square = x * x + y * y;
                    if square < least && square > 0.0 && counts(index) {
                        (least, nearest) = (square, Some((index, [x, y])));
                    }
                }
            }
        }
        nearest
    }
}
