//! Drawing a token from logits.
//!
//! Temperature, top-k and top-p are applied in that order. The random number is a field of `TokenSampling`, so a draw
//! is a pure function that a backend can evaluate where the logits are. `choose` is the host's implementation, and the
//! GPU has a shader for the same rule.

/// The rule by which every backend draws a token.
///
/// Tokens whose logits are equal are kept or dropped together. Those that are kept share the range from 0 to 1 in
/// the order of their ids.
#[derive(Clone, Copy, Debug)]
pub struct TokenSampling {
    /// Divides the logits. At 0 the first of the likeliest tokens is taken.
    pub temperature: f32,
    /// How many of the likeliest tokens are kept, at least one.
    pub top_k: usize,
    /// Of those, the likeliest are kept until they have this share.
    pub top_p: f32,
    /// Where the draw falls, from 0 to 1.
    pub place: f32,
}

impl TokenSampling {
    /// The token, unless a logit is NaN or the largest is infinite.
    pub fn choose(&self, logits: &[f32]) -> Option<u32> {
        let (best, has_nan) = logits.iter().fold((f32::NEG_INFINITY, false), |(best, has_nan), &logit| {
            (best.max(logit), has_nan | logit.is_nan())
        });
        if has_nan || best.is_infinite() {
            return None;
        }
        if self.temperature == 0.0 {
            return logits.iter().position(|&logit| logit == best).map(|id| id as u32);
        }
        let mut floor = f32::MIN;
        if self.top_k < logits.len() {
            floor = *logits.to_vec().select_nth_unstable_by(self.top_k - 1, |a, b| b.total_cmp(a)).1;
        }
        let weigh = |(id, &logit): (u32, &f32)| Candidate {
            id,
            logit,
            weight: ((logit - best) / self.temperature).exp().into(),
        };
        let kept = (0..).zip(logits).filter(|(_, logit)| **logit >= floor).map(weigh);
        let mut kept = Vec::from_iter(kept.filter(|token| token.weight > 0.0));
        if self.top_p < 1.0 {
            let sum = total(&kept);
            // Those below this are together less than what top-p leaves out, and need no sorting.
            let least = sum * f64::from(1.0 - self.top_p) / kept.len() as f64;
            kept.retain(|token| token.weight >= least.min(1.0));
            let mut sorted = kept.clone();
            sorted.sort_unstable_by(|a, b| b.logit.total_cmp(&a.logit));
            floor = passing(&sorted, sum * f64::from(self.top_p))?.logit;
            kept.retain(|token| token.logit >= floor);
        }
        passing(&kept, total(&kept) * f64::from(self.place)).map(|token| token.id)
    }
}

#[derive(Clone, Copy)]
struct Candidate {
    id: u32,
    logit: f32,
    weight: f64,
}

fn total(tokens: &[Candidate]) -> f64 {
    tokens.iter().map(|token| token.weight).sum()
}

/// The first token with which the weights reach `left`.
fn passing(tokens: &[Candidate], mut left: f64) -> Option<&Candidate> {
    let found = tokens.iter().find(|token| {
        left -= token.weight;
        left <= 0.0
    });
    found.or(tokens.last())
}
