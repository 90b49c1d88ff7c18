//! Lays a conversation out by a model's chat template, in the Jinja that transformers sets up.
//!
//! `json` and `date` have the two helpers that it takes from Python.

mod date;
mod json;

use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, Error, ErrorKind, Value};
use tensorlathe_core::Result;
use tensorlathe_vocabulary::Vocabulary;

/// Each instruction is a step, and so are each 64 bytes that one makes. So this bounds the time, and the memory to 64 MB.
/// Published templates take a few thousand.
const MOST_STEPS: u64 = 1_000_000;

/// The text after which the model gives its answer to `prompt`. `now` is in milliseconds since 1970.
#[inline(never)]
pub fn render(template: &str, vocabulary: &Vocabulary, system: Option<&str>, prompt: &str, now: f64) -> Result<String> {
    let message = |role: &str, content: &str| Value::from_pairs([("role", role), ("content", content)]);
    let messages: Vec<Value> =
        system.map(|text| message("system", text)).into_iter().chain([message("user", prompt)]).collect();
    let mut variables = vec![
        ("messages", Value::from(messages)),
        ("add_generation_prompt", Value::from(true)),
        ("tools", Value::from(())),
        ("documents", Value::from(())),
    ];
    for (role, &id) in &vocabulary.special_tokens {
        variables.push((role.name(), Value::from(vocabulary.token(id).unwrap_or_default())));
    }
    let template = without_generation_tags(template);
    let text = environment(now).and_then(|environment| environment.render_str(&template, Value::from_pairs(variables)));
    text.map_err(|error| {
        let cause = error.detail().map_or_else(|| error.kind().to_string(), String::from);
        match error.kind() {
            ErrorKind::OutOfFuel => past_limit!("its chat template is past the limit of {MOST_STEPS} steps"),
            _ => invalid!("its chat template fails at line {}: {cause}", error.line().unwrap_or(1)),
        }
    })
}

fn environment<'a>(now: f64) -> std::result::Result<Environment<'a>, Error> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_fuel(Some(MOST_STEPS));
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    // Templates ask this of the tools, of which there are none. MiniJinja would take that for an empty list.
    environment.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    environment.add_filter("tojson", json::filter);
    environment.add_function("strftime_now", move |format: &str| date::format(format, now));
    environment.add_function("raise_exception", |message: String| -> std::result::Result<Value, Error> {
        Err(Error::new(ErrorKind::InvalidOperation, message))
    });
    Ok(environment)
}

/// transformers has a tag that marks an answer's text for training. A condition that holds treats spaces the same way.
fn without_generation_tags(template: &str) -> String {
    let replaced = |piece: &str| match piece.split_once("%}").map(|(tag, _)| tag.trim_matches([' ', '-', '+'])) {
        Some("generation") => piece.replacen("generation", "if true", 1),
        Some("endgeneration") => piece.replacen("endgeneration", "endif", 1),
        _ => piece.into(),
    };
    Vec::from_iter(template.split("{%").map(replaced)).join("{%")
}
