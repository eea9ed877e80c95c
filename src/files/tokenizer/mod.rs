//! What a model's files say about its tokenizer.
//!
//! These read and write the description only: the vocabulary, the rules that split text before it is merged, and the special
//! tokens. Converting a model needs them without the `text` feature, which has the tokenizers themselves.

pub mod added_tokens;
pub mod class;
pub mod generation;
pub mod pretokenizer;
pub mod settings;
pub mod vocabulary;
