//! Generating text with a language model.
//!
//! A `Tokenizer` comes from the same checkpoint as its `Model`, and knows the end tokens and the chat template. It
//! feeds the prompt and then one token at a time, and passes on the text as it is made. It continues one sequence, from
//! a clean state in each call.

mod chat;
mod engine;
mod pieces;
mod python;
mod sampling;

use std::path::PathBuf;

use neurula_tensor::{Context, ensure};

use self::engine::Engine;
pub use self::sampling::Sampling;
use crate::{
    Checkpoint, Error, Model, Result,
    files::{
        Json, TokenSettings, Vocabulary,
        tokenizer::{
            class::SpaceRule,
            generation::GenerationRules,
            vocabulary::{END_TEXTS, ENDS, kind},
        },
    },
};

/// A model's tokenizer, with its end tokens and its chat template.
///
/// ```no_run
/// use neurula::{Checkpoint, Model, text::{Sampling, Tokenizer}};
///
/// let source = "HuggingFaceTB/SmolLM2-135M-Instruct";
/// let (mut model, tokenizer) = (Model::load(source)?, Tokenizer::of(&Checkpoint::open(source)?)?);
/// let prompt = tokenizer.encode("The capital of France is")?;
/// tokenizer.generate(&mut model, &prompt, &Sampling::default(), |text| Ok(print!("{text}")))?;
/// # Ok::<(), neurula::Error>(())
/// ```
pub struct Tokenizer {
    source: PathBuf,
    engine: Engine,
    settings: TokenSettings,
    /// What goes before and after a text, besides what the engine adds.
    frame: [Option<u32>; 2],
}

neurula_tensor::debug_fields!(Tokenizer: source);

impl Tokenizer {
    /// Reads a GGUF's own tokenizer, or a folder's tokenizer.json and the configs beside it.
    pub fn of(checkpoint: &Checkpoint) -> Result<Self> {
        let source = checkpoint.source().to_owned();
        if let Some(asset) = checkpoint.file("tokenizer.json")? {
            let mut settings = TokenSettings::of(checkpoint)?;
            let text = match SpaceRule::of(checkpoint)? {
                Some(rule) => {
                    let mut json = Json::read(&asset)?;
                    rule.apply(&mut json).in_file(&asset.path).map(|()| json.to_string())?
                }
                None => asset.text()?,
            };
            let engine = Engine::of_json(&text, &settings).in_file(asset.path)?;
            settings.ends.extend(settings.special.get("eos_token").and_then(|token| engine.id(token)));
            return Ok(Self { source, engine, settings, frame: [None; 2] });
        }
        let missing = || {
            Error::Missing(
                "tokenizer.json is missing; text needs a folder that has one, or a GGUF with a tokenizer"
                    .into(),
            )
        };
        let stored = Vocabulary::of_gguf(checkpoint.metadata()).in_file(&source)?;
        let mut vocabulary =
            stored.or(Vocabulary::carried(checkpoint)?).ok_or_else(missing).in_file(&source)?;
        let known = vocabulary
            .tokens
            .iter()
            .zip(&mut vocabulary.kinds)
            .filter(|(token, _)| END_TEXTS.contains(&token.as_str()));
        known.for_each(|(_, kind)| *kind = kind::CONTROL);
        let (engine, starts_with_bos) = Engine::of_vocabulary(&vocabulary).in_file(&source)?;

        let Vocabulary { tokens, ids, flags, template, penalty, .. } = vocabulary;
        let known = END_TEXTS.iter().filter_map(|text| engine.id(text));
        let ends = ENDS.iter().filter_map(|role| ids.get(*role).copied()).chain(known).collect();
        let text =
            |role: &str| Some((format!("{role}_token"), tokens.get(*ids.get(role)? as usize)?.clone()));
        let (special, rules) =
            (["bos", "eos"].into_iter().filter_map(text).collect(), GenerationRules::with_penalty(penalty));
        let settings = TokenSettings { special, ends, template, rules, ..TokenSettings::default() };
        let frame = [("bos", starts_with_bos), ("eos", false)].map(|(role, usual)| {
            ids.get(role).copied().filter(|_| *flags.get(&format!("add_{role}_token")).unwrap_or(&usual))
        });
        Ok(Self { source, engine, settings, frame })
    }

    /// The ids of `text`, with whatever special tokens the model expects around it.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        Ok(self.frame[0].into_iter().chain(self.engine.encode(text, true)?).chain(self.frame[1]).collect())
    }

    /// The ids of a conversation in which the user has said `message` and the assistant is about to answer.
    pub fn encode_chat(&self, message: &str) -> Result<Vec<u32>> {
        let template =
            self.settings.template.as_ref().ok_or_else(|| Error::Missing("it has no chat template".into()));
        let text = template.and_then(|template| chat::render(template, &self.settings.special, message));
        self.engine.encode(&text.in_file(&self.source)?, false)
    }

    /// Continues `prompt`, and returns the new ids, with the end token if one came. It also ends when the model has no
    /// more [positions](crate::Blueprint::context). `on_text` gets the text as it is made, and can stop it with an error.
    pub fn generate(
        &self,
        model: &mut Model,
        prompt: &[u32],
        sampling: &Sampling,
        mut on_text: impl FnMut(&str) -> Result<()>,
    ) -> Result<Vec<u32>> {
        ensure!(!prompt.is_empty(), Invalid, "the prompt is empty");
        sampling.check()?;
        if let Some(key) = self.settings.rules.unsupported {
            let cause = format!(
                "its generation_config.json sets `{key}`, which is not supported; remove that to go without"
            );
            return Err(Error::Unsupported(cause)).in_file(&self.source);
        }
        let mut decode = self.engine.decoder(prompt)?;

        model.reset();
        let mut generated = Vec::new();
        // The last token is never fed. A prompt that is too long fails when it is.
        let room =
            model.blueprint().context().map_or(usize::MAX, |most| most.saturating_sub(prompt.len()) + 1);
        while generated.len() < sampling.max_tokens.min(room) {
            let step = generated.len();
            let id = self.next_token(model, prompt, &generated, sampling)?.ok_or_else(|| {
                Error::Invalid(format!(
                    "the logits for token {step} hold NaN or infinity; the weights may be damaged"
                ))
            })?;
            generated.push(id);
            if self.settings.ends.contains(&id) {
                break;
            }
            decode(Some(id))?.iter().try_for_each(|text| on_text(text))?;
        }
        decode(None)?.iter().try_for_each(|text| on_text(text))?;
        Ok(generated)
    }

    /// There is none if the logits are not sound. They come to the host only if the model has rules for them.
    fn next_token(
        &self,
        model: &mut Model,
        prompt: &[u32],
        generated: &[u32],
        sampling: &Sampling,
    ) -> Result<Option<u32>> {
        let (new, rules) = (generated.last().map_or(prompt, std::slice::from_ref), &self.settings.rules);
        if rules.penalty.is_none() && rules.other_key().is_none() {
            return model.feed_and_sample(new, sampling.draw(generated.len()));
        }
        let mut logits = Vec::from_iter(model.feed_last(ndarray::aview1(new).insert_axis(ndarray::Axis(0)))?);
        rules.apply(&mut logits, &[prompt, generated].concat(), generated.is_empty());
        Ok(sampling.draw(generated.len()).choose(&logits))
    }
}
