//! Tells a watched file that was edited from one that is still being written.
//!
//! The start of a file is often a valid config, in which a policy is missing or 50 has become 5.

use std::time::Duration;

use crate::settings::SettingsError;

const USUAL: Duration = Duration::from_millis(200);
const IF_END_IS_MISSING: Duration = Duration::from_secs(5);

/// How long a watched file must stay unchanged before its new `text` is loaded. It is an error if the file
/// is the one that was `loaded`, cut off in the middle of a line.
///
/// `was_replaced` says that the path leads to another file than before, as it does after a rename.
pub fn quiet_time(loaded: &str, text: &str, was_replaced: bool) -> Result<Duration, SettingsError> {
    let is_in_word = |c: char| !c.is_whitespace();
    if let Some(rest) = loaded.strip_prefix(text)
        && text.ends_with(is_in_word)
        && rest.starts_with(is_in_word)
        && rest.contains('\n')
    {
        let problem = "the file stops in the middle of a line; if it is whole, end it with a line break";
        return Err(SettingsError::new(problem));
    }
    let lines = text.trim_end().lines();
    let loaded_lines = loaded.trim_end().lines();
    let lacks_end =
        lines.clone().count() < loaded_lines.clone().count() && lines.last() != loaded_lines.last();
    let lacks_line_break = loaded.ends_with('\n') && !text.ends_with('\n');
    Ok(if (lacks_end || lacks_line_break) && !was_replaced { IF_END_IS_MISSING } else { USUAL })
}
