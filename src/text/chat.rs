//! The Jinja template that turns a conversation into a prompt.
//!
//! A model's template is written for Python's Jinja as transformers sets it up, so MiniJinja is given the same
//! whitespace rules, Python's methods, `raise_exception` and `strftime_now`. The conversation is always one message
//! from the user, with no tools.

use std::collections::BTreeMap;

use minijinja::{Environment, ErrorKind, Value, context};

use crate::{Error, Result};

/// The prompt after which the assistant answers `message`. `special` has the text of `bos_token` and its like.
pub fn render(template: &str, special: &BTreeMap<String, String>, message: &str) -> Result<String> {
    let mut environment = Environment::new();
    environment.set_trim_blocks(true);
    environment.set_lstrip_blocks(true);
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.add_function("raise_exception", |cause: String| {
        Err::<(), _>(minijinja::Error::new(ErrorKind::InvalidOperation, cause))
    });
    environment.add_function("strftime_now", |format: String| {
        jiff::fmt::strtime::format(format, &jiff::Zoned::now())
            .map_err(|error| minijinja::Error::new(ErrorKind::InvalidOperation, error.to_string()))
    });
    environment.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    // These blocks only mark the assistant's words for training.
    let template = ["{% ", "{%- "].into_iter().fold(template.to_owned(), |text, open| {
        text.replace(&format!("{open}generation "), &format!("{open}if true "))
            .replace(&format!("{open}endgeneration "), &format!("{open}endif "))
    });
    let messages = [context! { role => "user", content => message }];
    let values = context! {
        messages, add_generation_prompt => true, tools => (), documents => (), ..Value::from(special.clone())
    };
    environment
        .render_str(&template, values)
        .map_err(|error| Error::Format(format!("the chat template failed: {error}")))
}
