//! What a host does with YAML or JSON text that its parser refuses.

use super::walk::{HAS_COMMENT, HAS_NO_BREAK_SPACE, NO_BREAK_SPACE};
use crate::base::text::is_maven_token;

/// YAML text with quotes around each value that starts with a Maven token, or `None` if there is no such value.
///
/// Such a value, `@token@`, is not valid YAML until Maven's build replaces it. A host tries this text when the original does not parse. Every line keeps its number.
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

/// Words to append to a syntax error, if the text has a likely cause that a parser reports only as its effect.
pub fn syntax_hint(text: &str) -> Option<String> {
    let is_json = text.trim_start().starts_with(['{', '/']);
    (1..).zip(text.lines()).find_map(|(number, line)| {
        let follows_colon = line.split_once(':').is_some_and(|(_, rest)| rest.starts_with(NO_BREAK_SPACE));
        let line = line.trim_start_matches([' ', '\t']);
        if follows_colon || line.starts_with(NO_BREAK_SPACE) {
            Some(format!("; see line {number}: {HAS_NO_BREAK_SPACE}"))
        } else if is_json && (line.starts_with("//") || line.starts_with("/*")) {
            Some(format!("; see line {number}: {HAS_COMMENT}"))
        } else {
            None
        }
    })
}
