//! What a chat template expects of Python: `json.dumps`, `str`, a few filters and the operators `%` and `//`.

use minijinja::{
    Error, ErrorKind, FormatStyle, Value, format_filter,
    value::{Kwargs, ValueKind},
};

/// The options of `json.dumps`.
struct Dumps {
    is_ascii: bool,
    indent: Option<String>,
    /// After an item, and after a key.
    separators: [String; 2],
    sorts_keys: bool,
}

/// The filter `tojson` of transformers, which unlike Jinja's escapes no HTML.
pub fn to_json(value: &Value, is_ascii: Option<bool>, options: Kwargs) -> Result<String, Error> {
    let indent = options.get::<Option<Value>>("indent")?.filter(|indent| !indent.is_none());
    let indent = indent.map(|indent| {
        indent.as_usize().map_or_else(|| indent.to_string(), |spaces| " ".repeat(spaces.min(1 << 10)))
    });
    let usual = [if indent.is_some() { "," } else { ", " }, ": "].map(String::from);
    let dumps = Dumps {
        is_ascii: is_ascii.or(options.get("ensure_ascii")?).unwrap_or(false),
        separators: options
            .get::<Option<Vec<String>>>("separators")?
            .and_then(|pair| pair.try_into().ok())
            .unwrap_or(usual),
        sorts_keys: options.get::<Option<bool>>("sort_keys")?.unwrap_or(false),
        indent,
    };
    options.assert_all_used().and_then(|()| dumps.text(value, 0))
}

impl Dumps {
    fn text(&self, value: &Value, depth: usize) -> Result<String, Error> {
        let (items, [open, close]) = match value.kind() {
            ValueKind::Undefined => return Err(Error::new(ErrorKind::UndefinedError, "it is not JSON")),
            ValueKind::Seq | ValueKind::Iterable => {
                (value.try_iter()?.map(|item| self.text(&item, depth + 1)).collect(), ['[', ']'])
            }
            ValueKind::Map => {
                let mut keys = Vec::from_iter(value.try_iter()?);
                if self.sorts_keys {
                    keys.sort();
                }
                let entry = |key: &Value| {
                    let name =
                        if key.kind() == ValueKind::String { key.clone() } else { self.scalar(key).into() };
                    Ok(self.scalar(&name)
                        + &self.separators[1]
                        + &self.text(&value.get_item(key)?, depth + 1)?)
                };
                (keys.iter().map(entry).collect::<Result<Vec<_>, Error>>(), ['{', '}'])
            }
            _ => return Ok(self.scalar(value)),
        };
        let items = items?;
        let line = |depth| {
            self.indent
                .as_ref()
                .filter(|_| !items.is_empty())
                .map(|indent| format!("\n{}", indent.repeat(depth)))
        };
        let [inner, outer] = [depth + 1, depth].map(|depth| line(depth).unwrap_or_default());
        Ok(format!("{open}{inner}{}{outer}{close}", items.join(&format!("{}{inner}", self.separators[0]))))
    }

    fn scalar(&self, value: &Value) -> String {
        let escaped = |character: char| match character {
            _ if character.is_ascii() || !self.is_ascii => character.to_string(),
            _ => character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect(),
        };
        float(value).unwrap_or_else(|| serde_json::json!(value).to_string()).chars().map(escaped).collect()
    }
}

/// As Python prints a finite float, if it is one: an exponent has a sign and two digits.
fn float(value: &Value) -> Option<String> {
    let number = f64::try_from(value.clone()).ok().filter(|number| number.is_finite());
    let text = format!("{:?}", number.filter(|_| value.kind() == ValueKind::Number && !value.is_integer())?);
    let Some((digits, exponent)) = text.split_once('e') else { return Some(text) };
    Some(format!("{digits}e{:+03}", exponent.parse::<i32>().ok()?))
}

/// As Python prints a value.
pub fn to_text(value: &Value) -> Result<String, Error> {
    let inner = |value: &Value| match value.as_str() {
        Some(text) => {
            let quote = if text.contains('\'') && !text.contains('"') { "\"" } else { "'" };
            let text =
                text.replace('\\', "\\\\").replace('\n', "\\n").replace('\r', "\\r").replace('\t', "\\t");
            Ok(format!("{quote}{}{quote}", text.replace(quote, &format!("\\{quote}"))))
        }
        None => to_text(value),
    };
    let entry = |key: Value| Ok(format!("{}: {}", inner(&key)?, inner(&value.get_item(&key)?)?));
    Ok(match value.kind() {
        ValueKind::None => "None".into(),
        ValueKind::Bool => if value.is_true() { "True" } else { "False" }.into(),
        ValueKind::Seq => format!(
            "[{}]",
            value.try_iter()?.map(|item| inner(&item)).collect::<Result<Vec<_>, _>>()?.join(", ")
        ),
        ValueKind::Map => {
            format!("{{{}}}", value.try_iter()?.map(entry).collect::<Result<Vec<_>, Error>>()?.join(", "))
        }
        _ => float(value).unwrap_or_else(|| value.to_string()),
    })
}

/// A half goes to the even neighbour.
pub fn round(value: &Value, digits: Option<u8>) -> Result<Value, Error> {
    if value.is_integer() {
        return Ok(value.clone());
    }
    let (number, digits) = (f64::try_from(value.clone())?, digits.unwrap_or(0).into());
    Ok(format!("{number:.digits$}").parse().unwrap_or(number).into())
}

/// A word starts after white space, a hyphen or an opening bracket.
pub fn title(value: &Value) -> Result<String, Error> {
    let capitalize = |word: &str| {
        let (first, rest) = word.split_at(word.ceil_char_boundary(1));
        first.to_uppercase() + &rest.to_lowercase()
    };
    Ok(to_text(value)?
        .split_inclusive(|c: char| c.is_whitespace() || "-({[<".contains(c))
        .map(capitalize)
        .collect())
}

/// With the entities that MarkupSafe has.
pub fn escape(value: &Value) -> Result<String, Error> {
    let entities = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('\'', "&#39;"), ('"', "&#34;")];
    Ok(entities
        .into_iter()
        .fold(to_text(value)?, |text, (character, entity)| text.replace(character, entity)))
}

/// Fills a string, or gives a remainder with the sign of the divisor.
pub fn percent(left: &Value, right: &Value) -> Result<Value, Error> {
    if let Some(format) = left.as_str() {
        // MiniJinja has no tuples, so a list is taken for one if it has an item for each place.
        let is_tuple = right.kind() == ValueKind::Seq
            && right.len() == Some(format.replace("%%", "").matches('%').count());
        let printable = |value: Value| match value.kind() {
            ValueKind::Seq | ValueKind::None => to_text(&value).map(Value::from),
            _ => Ok(value),
        };
        let values = if is_tuple { right.try_iter()?.collect() } else { vec![right.clone()] };
        let values = values.into_iter().map(printable).collect::<Result<Vec<_>, _>>()?;
        return format_filter(FormatStyle::Printf, format, &values).map(Value::from);
    }
    divide(left, right, |dividend, divisor| {
        dividend % divisor + if dividend % divisor * divisor < 0.0 { divisor } else { 0.0 }
    })
}

pub fn floor_divide(left: &Value, right: &Value) -> Result<Value, Error> {
    divide(left, right, |dividend, divisor| (dividend / divisor).floor())
}

/// Two integers give an integer.
fn divide(left: &Value, right: &Value, operation: fn(f64, f64) -> f64) -> Result<Value, Error> {
    let (dividend, divisor) = (f64::try_from(left.clone())?, f64::try_from(right.clone())?);
    if divisor == 0.0 {
        return Err(Error::new(ErrorKind::InvalidOperation, "it divides by zero"));
    }
    let result = operation(dividend, divisor);
    Ok(if left.is_integer() && right.is_integer() { (result as i64).into() } else { result.into() })
}
