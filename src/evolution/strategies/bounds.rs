//! The box that a search stays in.
//!
//! NSGA-II's variation knows the box. CMA-ES does not: it searches all of space, and each member is folded into the box.
//! The fold leaves the inside as it is, and bends into a parabola in a margin around each side, so that an optimum on a side
//! is a smooth optimum of the folded objective. Beyond the margin it mirrors. That is Hansen's linear and quadratic
//! transformation.

use neurula_tensor::ensure;

use super::PerAxis;
use crate::{Noise, Result};

/// The bounds of one dimension. An open side is infinite.
#[derive(Clone, Copy)]
pub struct Interval {
    pub lower: f64,
    pub upper: f64,
}

impl Interval {
    pub fn width(self) -> f64 {
        self.upper - self.lower
    }

    pub fn clamp(self, value: f64) -> f64 {
        value.clamp(self.lower, self.upper)
    }

    /// How far the parabola of each side reaches from it.
    fn margins(self) -> [f64; 2] {
        let margin = |side: f64| ((1.0 + side.abs()) / 20.0).min(self.width() / 10.0);
        [self.lower, self.upper].map(|side| if side.is_finite() { margin(side) } else { 0.0 })
    }

    pub fn fold(self, value: f64) -> f64 {
        let [below, above] = self.margins();
        let (least, most) = (self.lower - below, self.upper + above);
        let value = match most - least {
            _ if (least..=most).contains(&value) => value,
            span if span.is_finite() => most - ((value - least).rem_euclid(2.0 * span) - span).abs(),
            _ => 2.0 * value.clamp(least, most) - value,
        };
        self.clamp(if value < self.lower + below {
            self.lower + (value - least).powi(2) / (4.0 * below)
        } else if value > self.upper - above {
            self.upper - (most - value).powi(2) / (4.0 * above)
        } else {
            value
        })
    }

    /// A number that folds to `value`, or to the side that it has passed.
    pub fn unfold(self, value: f64) -> f64 {
        let ([below, above], value) = (self.margins(), self.clamp(value));
        if value < self.lower + below {
            self.lower - below + 2.0 * (below * (value - self.lower)).sqrt()
        } else if value > self.upper - above {
            self.upper + above - 2.0 * (above * (self.upper - value)).sqrt()
        } else {
            value
        }
    }

    /// A uniform draw, unless a side is open.
    pub fn draw(self, noise: Noise, index: usize) -> Option<f64> {
        self.width().is_finite().then(|| self.lower + self.width() * f64::from(noise.uniform(index as u64)))
    }
}

/// One for each number of `start`, or none without a bound. They are moved inwards to the nearest f32, so that a member is
/// still inside when it has become a network.
pub fn intervals(sides: [Option<&PerAxis<f64>>; 2], start: &[f32]) -> Result<Vec<Interval>> {
    if sides == [None; 2] {
        return Ok(Vec::new());
    }
    let side = |side: Option<&PerAxis<f64>>, name, open| {
        side.unwrap_or(&PerAxis::All(open)).expanded(name, start.len(), "dimensions")
    };
    let (lower, upper) =
        (side(sides[0], "lower", f64::NEG_INFINITY)?, side(sides[1], "upper", f64::INFINITY)?);
    let inwards =
        |side: f64| if f64::from(side as f32) < side { (side as f32).next_up() } else { side as f32 };
    let interval = |(index, &value): (usize, &f32)| {
        let (lower, upper) = (lower[index], upper[index]);
        let inner = Interval { lower: inwards(lower).into(), upper: (-inwards(-upper)).into() };
        ensure!(
            inner.width() > 0.0,
            Invalid,
            "`lower` must be below `upper`, but is {lower} against {upper}"
        );
        ensure!(
            (lower as f32..=upper as f32).contains(&value),
            Invalid,
            "number {index} of the start is {value}, outside its bounds {lower} and {upper}"
        );
        Ok(inner)
    };
    start.iter().enumerate().map(interval).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fold_is_continuous_stays_inside_and_can_be_undone() {
        for [lower, upper] in [[-1.0, 2.0], [0.0, f64::INFINITY], [f64::NEG_INFINITY, -3.0], [1000.0, 1000.5]]
        {
            let interval = Interval { lower, upper };
            let side = if lower.is_finite() { lower } else { upper };
            for value in (-2000..2000).map(|step| side + f64::from(step) / 200.0) {
                let folded = interval.fold(value);
                assert!((lower..=upper).contains(&folded), "{value} gives {folded}");
                assert!((interval.fold(value + 1e-3) - folded).abs() <= 1.001e-3, "it jumps at {value}");
                assert!((interval.fold(interval.unfold(folded)) - folded).abs() < 1e-9, "{value}");
            }
        }
        assert_eq!(Interval { lower: -1.0, upper: 2.0 }.fold(0.3), 0.3);
    }
}
