//! Predicting a text.
//!
//! All members read the same windows, drawn at random, and are scored by the mean log-likelihood of each next token.
//! The task takes token ids, so its caller chooses between a tokenizer and plain bytes.

use std::ops::Range;

use neurula_tensor::ensure;

use super::split;
use crate::{
    Blueprint, InputKind, Result,
    evolution::{Episodes, Members, Purpose, Scores, Task, task::Pace},
};

/// The verdict reads all of its part once, or this many evenly spaced windows of a longer one.
const VERDICT_WINDOWS: usize = 1000;

/// The loss of a language model. An episode is a window of the text, read from a clean state, and the fitness is
/// minus the loss in nats for each token.
#[derive(Clone)]
pub struct Text {
    tokens: Vec<u32>,
    window: usize,
    /// By purpose.
    parts: [Range<usize>; 3],
}

neurula_tensor::debug_fields!(Text: window, parts);

impl Text {
    /// A member predicts `window` tokens in an episode. The share `held_out` at the end is kept from training.
    pub fn new(tokens: Vec<u32>, window: usize, held_out: f64) -> Result<Self> {
        ensure!(window > 0, Invalid, "`window` must be at least 1");
        Ok(Self { parts: split(tokens.len(), held_out, window.saturating_add(1), "tokens")?, tokens, window })
    }
}

impl Task for Text {
    fn name(&self) -> String {
        let (hash, [training, half, _]) = (crc32fast::hash(bytemuck::cast_slice(&self.tokens)), &self.parts);
        format!(
            "text {hash:08x}, {} + {} tokens in windows of {}",
            training.len(),
            2 * half.len(),
            self.window
        )
    }

    fn check(&self, network: &Blueprint) -> Result<()> {
        ensure!(
            network.input() == InputKind::Tokens,
            Invalid,
            "the task has tokens, but the network takes {}",
            network.input()
        );
        ensure!(network.is_causal(), Invalid, "a network that predicts text cannot look at later steps");
        Ok(())
    }

    fn pace(&self) -> Pace {
        Pace::Sequences(self.window)
    }

    fn measure(&self, members: &mut Members, episodes: Episodes) -> Result<Scores> {
        let (tokens, mut fitness) =
            (&self.tokens[self.parts[episodes.purpose as usize].clone()], vec![0.0; members.count()]);
        let windows = (tokens.len() - 1) / self.window;
        let firsts = match (episodes.purpose, windows.min(VERDICT_WINDOWS.max(episodes.count))) {
            (Purpose::Verdict, count) => {
                Vec::from_iter((0..count).map(|index| index * windows / count * self.window))
            }
            _ => episodes.choose(tokens.len() - self.window).collect(),
        };
        for &first in &firsts {
            let likelihoods = members.log_likelihood(&tokens[first..=first + self.window])?;
            members.note_return(likelihoods[0]);
            fitness
                .iter_mut()
                .zip(likelihoods)
                .for_each(|(fitness, own)| *fitness += own / firsts.len() as f64);
        }
        Ok(Scores::new(fitness))
    }
}
