//! Errors in what people type: the line, and what they probably meant.
//!
//! An error is located by searching the text for the first word that its message quotes. If that word is unknown, the
//! nearest of the expected ones by edit distance is suggested, provided that it is close.

use crate::Error;

/// The nearest of `known`, as the end of a sentence, if one is near.
pub fn hint<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let word = word.to_lowercase();
    let distances = known.into_iter().map(|other| (strsim::damerau_levenshtein(&word, other), other));
    let nearest = distances.min().filter(|&(distance, _)| distance <= 1 + word.len() / 3);
    nearest.map(|(_, other)| format!("; did you mean `{other}`?")).unwrap_or_default()
}

/// Where `word` first stands in `text` from `start` on, outside comments.
pub fn find(text: &str, start: usize, word: &str) -> Option<usize> {
    let is_part = |character: char| character.is_alphanumeric() || "_-".contains(character);
    text.match_indices(word).map(|(at, _)| at).find(|&at| {
        let before = text[..at].rsplit('\n').next().unwrap_or_default();
        at >= start
            && !before.contains('#')
            && !before.ends_with(is_part)
            && !text[at + word.len()..].starts_with(is_part)
    })
}

/// If a `message` quotes words, the first is the culprit, and any others are what was expected.
fn culprit(message: &str) -> Option<&str> {
    let first = message.split('`').nth(1);
    first.filter(|word| word.starts_with(char::is_alphanumeric) && !message.starts_with("missing"))
}

/// `message` on one line, with what an unknown word may have meant.
pub fn hinted(message: &str) -> String {
    let expected = message.split('`').skip(3).step_by(2);
    let hint = culprit(message).filter(|_| message.starts_with("unknown")).map(|word| hint(word, expected));
    format!("{}{}", message.trim().replace('\n', "; "), hint.unwrap_or_default())
}

/// `message` is about the part of `text` that begins at `start`.
pub fn located(text: &str, start: usize, message: &str) -> Error {
    let at = culprit(message).and_then(|word| find(text, start, word)).unwrap_or(start);
    let line = 1 + text.bytes().take(at).filter(|&byte| byte == b'\n').count();
    Error::Format(format!("line {line}: {}", hinted(message)))
}
