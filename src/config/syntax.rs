//! Files in a Maven project's sources, whose `@token@` values are not valid YAML until the build replaces them.

use crate::base::text::is_maven_token;

/// YAML text with quotes around each value that starts with a Maven token, or `None` if there is no such value.
///
/// A host tries this text when the original does not parse. Every line keeps its number.
pub fn quote_maven_tokens(text: &str) -> Option<String> {
    let mut quoted = String::new();
    for line in text.split_inclusive('\n') {
        let (before, rest) = line.split_at(line.find('@').unwrap_or(0));
        let starts_value = before.ends_with([' ', '\t']) && before.trim_end().ends_with([':', '-']);
        if starts_value && is_maven_token(rest) {
            let value = rest.split(" #").next().unwrap_or(rest).trim_end();
            quoted += &format!("{before}'{}'{}", value.replace('\'', "''"), &rest[value.len()..]);
        } else {
            quoted += line;
        }
    }
    (quoted.len() > text.len()).then_some(quoted)
}
