//! The Jinja template that turns a conversation into a prompt.
//!
//! A model's template is written for Python's Jinja as transformers sets it up, so MiniJinja is given the same
//! whitespace rules, Python's methods and ways of printing, `raise_exception` and `strftime_now`. The conversation is always one message
//! from the user, with no tools.

use std::collections::BTreeMap;

use minijinja::{
    AutoEscape, Environment, ErrorKind, Value, context, machinery,
    machinery::{Instruction, Token},
    value::ValueKind,
};

use super::python;
use crate::{Error, Result};

/// The function that stands for the operator `%`. No template can name it.
const PERCENT: &str = "%";
/// The same for `~` and `//`.
const JOIN: &str = "~";
const FLOOR: &str = "//";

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
    environment.add_filter("tojson", python::to_json);
    environment.add_filter("string", python::to_text);
    environment.add_filter("round", python::round);
    environment.add_filter("title", python::title);
    ["e", "escape"].into_iter().for_each(|name| environment.add_filter(name, python::escape));
    environment
        .add_test("number", |value: &Value| matches!(value.kind(), ValueKind::Number | ValueKind::Bool));
    environment.add_test("sequence", |value: &Value| value.len().is_some());
    environment.add_function(PERCENT, python::percent);
    environment.add_function(FLOOR, python::floor_divide);
    environment.add_function(JOIN, |left: &Value, right: &Value| {
        Ok(python::to_text(left)? + &python::to_text(right)?)
    });
    environment.set_formatter(|out, _, value| Ok(out.write_str(&python::to_text(value)?)?));
    let messages = [context! { role => "user", content => message }];
    let values = context! {
        messages, add_generation_prompt => true, tools => (), documents => (), ..Value::from(special.clone())
    };
    run(&environment, template, values)
        .map_err(|error| Error::Format(format!("the chat template failed: {error}")))
}

fn run(environment: &Environment<'_>, template: &str, values: Value) -> Result<String, minijinja::Error> {
    let source = rewritten(template)?;
    let template = environment.template_from_str(&source)?;
    let compiled = machinery::get_compiled_template(&template);
    // MiniJinja has no other way to give an operator a new meaning.
    let given = &compiled.instructions;
    let mut instructions = machinery::Instructions::new(given.name(), given.source());
    for (index, instruction) in (0..).map_while(|index| Some((index, given.get(index)?))) {
        let instruction = match instruction {
            Instruction::Rem => Instruction::CallFunction(PERCENT, Some(2)),
            Instruction::IntDiv => Instruction::CallFunction(FLOOR, Some(2)),
            Instruction::StringConcat => Instruction::CallFunction(JOIN, Some(2)),
            other => other.clone(),
        };
        instructions.add_with_line(instruction, given.get_line(index).unwrap_or(1) as u16);
    }
    let mut text = String::new();
    let mut out = machinery::make_string_output(&mut text);
    machinery::Vm::new(environment).eval(
        &instructions,
        values,
        &compiled.blocks,
        &mut out,
        AutoEscape::None,
    )?;
    Ok(text)
}

/// A `generation` block only marks the assistant's words for training. Like a `with` block, it has a scope of its own.
///
/// A negative number gets a filter that changes nothing. MiniJinja would otherwise divide by it as it compiles, in its own way.
fn rewritten(template: &str) -> Result<String, minijinja::Error> {
    let tokens = machinery::tokenize(template, false, Default::default(), Default::default());
    let (tokens, mut source) = (tokens.collect::<Result<Vec<_>, _>>()?, template.to_owned());
    for pair in tokens.windows(2).rev() {
        let (start, end) = (pair[1].1.start_offset as usize, pair[1].1.end_offset as usize);
        match (&pair[0].0, &pair[1].0) {
            (Token::BlockStart, Token::Ident(name @ ("generation" | "endgeneration"))) => {
                source.replace_range(start..end, &name.replace("generation", "with"));
            }
            (Token::Minus, Token::Int(_) | Token::Float(_)) => source.insert_str(end, "|default() "),
            _ => {}
        }
    }
    Ok(source)
}
