//! The operations that depend on an agent's position or earlier steps. Each takes its inputs as flat vectors.
//!
//! A graph describes one step, so whatever an operation needs of earlier steps is declared as a `State`, which the
//! backend keeps for each agent. Attention has a cache that grows up to its window, while convolution, scans and
//! recurrences have a fixed size. `position` and RoPE keep nothing.

use super::{Addition, Graph, Value, same_shape};
use crate::{
    Error, Heads, INTEGERS, Operation, ParameterId, Result, Rotation, Scoring, State, UNBOUNDED, ensure,
};

impl Graph {
    /// The steps that the agent has taken, as one integer. An agent that would take more than `limit` steps
    /// is refused.
    pub fn position(&mut self, limit: usize) -> Result<Value> {
        ensure!((1..=INTEGERS).contains(&limit), Invalid, "{limit} positions are not from 1 to {INTEGERS}");
        self.push(Addition::new(Operation::Position { limit }, &[]).of_integers(true), &[1])
    }

    /// Rotary position embedding of the heads along the last dimension, by the steps that the agent has taken.
    pub fn rope(&mut self, x: Value, rotation: &Rotation) -> Result<Value> {
        self.require_heads(x, rotation)?;
        self.push(Addition::new(Operation::Rope(rotation.clone()), &[x]), x.shape())
    }

    /// As [`Graph::rope`], by the integers `positions`, whose shape is the start of that of `x`.
    pub fn rope_at(&mut self, x: Value, positions: Value, rotation: &Rotation) -> Result<Value> {
        self.require_heads(x, rotation)?;
        ensure!(positions.is_integer, Invalid, "positions must be integers");
        let leading = &x.shape()[..x.shape().len() - 1];
        if positions.shape() != [1] && !leading.starts_with(positions.shape()) {
            let rank = positions.shape().len().min(leading.len());
            return Err(Error::shape("the positions", &leading[..rank], positions.shape()));
        }
        let inputs = [x, positions];
        self.push(
            Addition::new(Operation::Rope(rotation.clone()), &inputs).in_parts(positions.width()),
            x.shape(),
        )
    }

    fn require_heads(&self, x: Value, Rotation { frequencies, head, amplitude }: &Rotation) -> Result<()> {
        let (pairs, width) = (frequencies.len(), x.last());
        ensure!(width.is_multiple_of(*head), Invalid, "RoPE heads of {head} do not divide width {width}");
        ensure!((1..=head / 2).contains(&pairs), Invalid, "{pairs} pairs do not fit RoPE heads of {head}");
        ensure!(
            amplitude.is_finite() && frequencies.iter().all(|frequency| frequency.is_finite()),
            Invalid,
            "RoPE frequencies and amplitude must be finite"
        );
        self.require_floats(x)
    }

    /// Scaled dot-product attention over every key and value that the agent has seen. Fewer key heads than
    /// query heads make it grouped-query attention.
    pub fn attention(&mut self, [queries, keys, values]: [Value; 3], scoring: Scoring) -> Result<Value> {
        let Scoring { head: size, causal, window, scale, cap } = scoring;
        ensure!(causal || window.is_none(), Unsupported, "a sliding window needs causal attention");
        let window = window.unwrap_or(UNBOUNDED).min(UNBOUNDED);
        ensure!(window > 0, Invalid, "a sliding window must hold at least one step");
        same_shape("the values of attention", keys, values)?;
        let (wide, narrow) = (queries.width(), keys.width());
        ensure!(
            narrow.is_multiple_of(size) && wide.is_multiple_of(narrow),
            Invalid,
            "queries of width {wide} and keys of width {narrow} do not make whole groups of heads of {size}"
        );
        ensure!(scale.is_finite(), Invalid, "the scale of attention must be finite, not {scale}");
        ensure!(cap.is_none_or(|cap| cap.is_normal() && cap > 0.0), Invalid, "a soft cap must be above 0");
        let heads = Heads { queries: wide / size, keys: narrow / size, size, scale, cap };
        self.apply(
            Addition::new(Operation::Attention { heads, causal, window }, &[queries, keys, values])
                .keeping(State::Cache { width: 2 * narrow, window }),
            queries.shape(),
        )
    }

    /// Causal convolution of each channel over time, for a `weight` of shape `[channels, 1, taps]` whose
    /// last tap meets the current step.
    pub fn convolution(&mut self, x: Value, weight: ParameterId, bias: Option<ParameterId>) -> Result<Value> {
        let ([_, _, taps], channels) = (self.dimensions(weight)?, x.width());
        let parameters = self.weight_and_bias((weight, &[channels, 1, taps]), (bias, channels))?;
        let window = State::Fixed((taps - 1) * channels);
        self.apply(Addition::new(Operation::Convolution, &[x]).with(&parameters).keeping(window), x.shape())
    }

    /// Mamba's selective scan. Each channel keeps a state `h` as wide as `b` and `c`:
    /// `h ← exp(-step·exp(a_log))·h + step·b·x`, and the result is `h·c + d·x`.
    /// `a_log` has shape `[channels, state]` and `d` has shape `[channels]`.
    pub fn scan(&mut self, [x, step, b, c]: [Value; 4], a_log: ParameterId, d: ParameterId) -> Result<Value> {
        same_shape("the step size of a scan", x, step)?;
        same_shape("C of a scan", b, c)?;
        let parameters = self.weight_and_bias((a_log, &[x.width(), b.width()]), (Some(d), x.width()))?;
        let state = State::Fixed(b.width() * x.width());
        self.apply(
            Addition::new(Operation::Scan, &[x, step, b, c]).with(&parameters).keeping(state),
            x.shape(),
        )
    }

    /// Mamba 2's scan. It is [`Graph::scan`] for `x` of shape `[heads, channels]`, with one `step`, `a_log` and
    /// `d` for each head. `b` and `c` have shape `[groups, state]`, and neighbouring heads share a group.
    pub fn head_scan(
        &mut self,
        [x, step, b, c]: [Value; 4],
        a_log: ParameterId,
        d: ParameterId,
    ) -> Result<Value> {
        let (heads, groups) = (x.rows(), b.rows());
        ensure!(heads.is_multiple_of(groups), Invalid, "{groups} groups do not divide {heads} heads");
        if step.shape() != [heads] {
            return Err(Error::shape("the step size of a scan", &[heads], step.shape()));
        }
        same_shape("C of a scan", b, c)?;
        let parameters = self.weight_and_bias((a_log, &[heads]), (Some(d), heads))?;
        self.apply(
            Addition::new(Operation::HeadScan { groups }, &[x, step, b, c])
                .with(&parameters)
                .keeping(State::Fixed(b.last() * x.width())),
            x.shape(),
        )
    }

    /// A state of `width` numbers that starts at zero. At each time step `update` gets the previous
    /// state and returns the next, which is also the result.
    pub fn recurrence(
        &mut self,
        width: usize,
        update: impl FnOnce(&mut Self, Value) -> Result<Value>,
    ) -> Result<Value> {
        let previous =
            self.push(Addition::new(Operation::ReadState, &[]).keeping(State::Fixed(width)), &[width])?;
        let next = update(self, previous)?;
        if next.width() != width {
            return Err(Error::shape("the next state of a recurrence", &[width], next.shape()));
        }
        let written = self.apply(Addition::new(Operation::WriteState, &[next]), next.shape())?;
        self.nodes[written.node].state = self.nodes[previous.node].state;
        Ok(written)
    }
}
