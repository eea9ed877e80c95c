//! The ways in which byte-level BPE cuts a text before it merges. A GGUF gives only the name of one.
//!
//! One table gives the steps of tokenizer.json that each name stands for. It is used in both directions: to build a
//! tokenizer from a GGUF, and to find the name when one is written. Anything that is not in the table is refused, since
//! a guess would silently give other tokens.

use neurula_tensor::{Error, Result};
use serde_json::{Value, json};

pub struct Pretokenizer {
    /// The first is the one to write.
    names: &'static [&'static str],
    /// Whether the text is put in Unicode's composed form.
    pub composes: bool,
    splits_digits: bool,
    /// What a piece is, if not as in GPT-2.
    pattern: Option<&'static str>,
    /// Whether a piece that is a token skips the merges. Such models also start with their `bos`.
    pub prefers_words: bool,
}

const GPT2: Pretokenizer = Pretokenizer {
    names: &["gpt-2", "phi-2"],
    composes: false,
    splits_digits: false,
    pattern: None,
    prefers_words: false,
};

const ALL: [Pretokenizer; 6] = [
    GPT2,
    Pretokenizer { names: &["olmo", "mpt"], composes: true, ..GPT2 },
    Pretokenizer { names: &["smollm", "starcoder", "refact"], splits_digits: true, ..GPT2 },
    Pretokenizer {
        names: &["llama-bpe", "llama3", "llama-v3"],
        pattern: Some(
            r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
        ),
        prefers_words: true,
        ..GPT2
    },
    Pretokenizer {
        names: &["qwen2", "deepseek-r1-qwen"],
        composes: true,
        pattern: Some(
            r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
        ),
        ..GPT2
    },
    Pretokenizer {
        names: &["tekken"],
        pattern: Some(
            r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
        ),
        prefers_words: true,
        ..GPT2
    },
];

fn known() -> String {
    ALL.map(|pretokenizer| pretokenizer.names[0]).join(", ")
}

impl Pretokenizer {
    #[cfg(feature = "text")]
    pub fn named(name: Option<&str>) -> Result<Self> {
        let name = name.ok_or_else(|| {
            Error::Missing("`tokenizer.ggml.pre` is missing; convert the model again".into())
        })?;
        ALL.into_iter().find(|pretokenizer| pretokenizer.names.contains(&name)).ok_or_else(|| {
            Error::Unsupported(format!(
                "the pre-tokenizer `{name}` is not supported; those known are {}",
                known()
            ))
        })
    }

    /// As tokenizer.json lists them.
    pub fn steps(&self) -> Vec<Value> {
        let digits = self.splits_digits.then(|| json!({ "type": "Digits", "individual_digits": true }));
        let split = |pattern| json!({ "type": "Split", "pattern": { "Regex": pattern }, "behavior": "Isolated", "invert": false });
        let bytes = json!({
            "type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": self.pattern.is_none(),
        });
        digits.into_iter().chain(self.pattern.map(split)).chain([bytes]).collect()
    }

    /// The name of the one with these steps, a normaliser's first.
    pub fn recognize(steps: &[Value], prefers_words: bool) -> Result<&'static str> {
        let settled = |step: &Value| {
            let mut step = step.clone();
            if step["type"] == "ByteLevel" {
                (step["use_regex"], step["trim_offsets"]) =
                    ((step["use_regex"] != false).into(), false.into());
            }
            step
        };
        let is_it = |other: &Self| {
            let own = other.composes.then(|| json!({ "type": "NFC" })).into_iter().chain(other.steps());
            other.prefers_words == prefers_words && own.eq(steps.iter().map(settled))
        };
        ALL.into_iter().find(is_it).map(|found| found.names[0]).ok_or_else(|| {
            Error::Unsupported(format!(
                "a GGUF file cannot name its pre-tokenizer, which is none of {}",
                known()
            ))
        })
    }
}
