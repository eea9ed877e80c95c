//! `neurula generate`
//!
//! It encodes the prompt, in the model's chat template with `--chat`, and prints the text as it is made; `--json`
//! prints it all at the end. The loop itself is `Tokenizer::generate`.

use std::{io::Write, path::PathBuf};

use crate::{
    Result,
    cli::{Compute, open_model, print_json},
    text::{Sampling, Tokenizer},
};

/// Continue a prompt with a language model
#[derive(clap::Args)]
#[command(after_help = "Examples:
  neurula generate HuggingFaceTB/SmolLM2-135M-Instruct --prompt \"The capital of France is\"
  neurula generate smollm2.gguf --chat --prompt \"What is gravity?\" --temperature 0.7 --max-tokens 100")]
pub struct Generate {
    /// A Hugging Face folder, a hub id, a .gguf file, or a .safetensors file from `convert`
    model: PathBuf,
    /// The text to continue
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: String,
    /// Stop after this many tokens, if the model has not ended by then
    #[arg(long, value_name = "N", default_value_t = 32)]
    max_tokens: usize,
    /// 0 takes the likeliest token, and 1 draws from the model's own distribution
    #[arg(long, value_name = "T", default_value_t = 0.0, allow_negative_numbers = true)]
    temperature: f32,
    /// Draw only among this many of the likeliest tokens
    #[arg(long, value_name = "K")]
    top_k: Option<usize>,
    /// Draw only among the likeliest tokens that together have this chance
    #[arg(long, value_name = "P", default_value_t = 1.0, allow_negative_numbers = true)]
    top_p: f32,
    /// The seed of the draws
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Treat the prompt as a user's message, in the model's chat template
    #[arg(long)]
    chat: bool,
    /// Print the text and its token ids as one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    compute: Compute,
}

impl Generate {
    pub fn run(self, out: &mut dyn Write) -> Result<()> {
        let checkpoint = open_model(&self.model)?;
        let (mut model, tokenizer) = (self.compute.model(&checkpoint)?, Tokenizer::of(&checkpoint)?);
        let prompt =
            if self.chat { tokenizer.encode_chat(&self.prompt) } else { tokenizer.encode(&self.prompt) }?;
        let sampling = Sampling::default()
            .max_tokens(self.max_tokens)
            .temperature(self.temperature)
            .top_k(self.top_k.unwrap_or(usize::MAX))
            .top_p(self.top_p)
            .seed(self.seed);
        let mut text = String::new();
        let tokens = tokenizer.generate(&mut model, &prompt, &sampling, |piece| {
            if self.json {
                text.push_str(piece);
                return Ok(());
            }
            out.write_all(piece.as_bytes())?;
            Ok(out.flush()?)
        })?;
        if let Some(most) = model.blueprint().context().filter(|&most| prompt.len() + tokens.len() > most) {
            writeln!(std::io::stderr(), "warning: the text ends because the model has only {most} positions")
                .ok();
        }
        if self.json {
            print_json(out, &serde_json::json!({ "prompt_tokens": prompt, "tokens": tokens, "text": text }))
        } else {
            Ok(writeln!(out)?)
        }
    }
}
