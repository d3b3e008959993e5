//! Single values and lists, read as people write them: quoted numbers, `yes` and `no`, comma lists.

use super::schema::{Allowed, Setting};
use super::{SettingsError, parse_duration};
use crate::text::{parse_number, same_word};
use crate::{Nanos, Value};

/// A value that replaces, and is never merged with, the one before it.
pub(crate) trait Scalar: Sized {
    fn read(value: &Value) -> Option<Self>;

    fn show(&self) -> Value;
}

fn read_allowed<T: Scalar>(written: &Value, allowed: &Allowed) -> Result<Option<T>, SettingsError> {
    let value = T::read(written);
    allowed.check(value.as_ref().map(T::show), Some(written))?;
    Ok(value)
}

impl<T: Scalar> Setting for T {
    fn merge(&mut self, written: &Value, allowed: &Allowed) -> Result<(), SettingsError> {
        if !matches!(written, Value::Null)
            && let Some(value) = read_allowed(written, allowed)?
        {
            *self = value;
        }
        Ok(())
    }

    fn write(&self) -> Value {
        self.show()
    }
}

/// A member of a list.
pub(crate) trait Item: Scalar {}

type TakeItem<'a> = &'a mut dyn FnMut(&Value) -> Result<(), SettingsError>;

#[inline(never)]
fn each_item(written: &Value, take: TakeItem<'_>) -> Result<(), SettingsError> {
    match written {
        Value::Null => Ok(()),
        Value::Text(text) => text
            .split(',')
            .map(str::trim)
            .filter(|item| !item.is_empty())
            .try_for_each(|item| take(&item.into())),
        other => other.items().iter().try_for_each(take),
    }
}

impl<T: Item> Setting for Vec<T> {
    fn merge(&mut self, written: &Value, allowed: &Allowed) -> Result<(), SettingsError> {
        self.clear();
        each_item(written, &mut |item| read_allowed::<T>(item, allowed).map(|item| self.extend(item)))
    }

    fn write(&self) -> Value {
        Value::List(self.iter().map(T::show).collect())
    }

    fn check(&self, allowed: &Allowed) -> Result<(), SettingsError> {
        each_item(&self.write(), &mut |item| read_allowed::<T>(item, allowed).map(drop))
    }
}

pub(crate) fn flag(value: &Value) -> Option<bool> {
    let is_any =
        |text: &str, words: [&str; 4]| words.iter().any(|word| text.trim().eq_ignore_ascii_case(word));
    match value {
        Value::Bool(flag) => Some(*flag),
        Value::Number(number) if *number == 0.0 || *number == 1.0 => Some(*number == 1.0),
        Value::Text(text) if is_any(text, ["true", "yes", "on", "1"]) => Some(true),
        Value::Text(text) if is_any(text, ["false", "no", "off", "0"]) => Some(false),
        _ => None,
    }
}

impl Scalar for bool {
    fn read(value: &Value) -> Option<Self> {
        flag(value)
    }

    fn show(&self) -> Value {
        Value::Bool(*self)
    }
}

impl Scalar for f64 {
    fn read(value: &Value) -> Option<Self> {
        match value {
            Value::Number(number) => Some(*number),
            Value::Text(text) => parse_number(text.trim()),
            _ => None,
        }
    }

    fn show(&self) -> Value {
        Value::Number(*self)
    }
}

impl Scalar for u32 {
    fn read(value: &Value) -> Option<Self> {
        f64::read(value).filter(|number| f64::from(*number as u32) == *number).map(|number| number as u32)
    }

    fn show(&self) -> Value {
        Value::Number(f64::from(*self))
    }
}

impl Scalar for Nanos {
    fn read(value: &Value) -> Option<Self> {
        match value {
            Value::Number(millis) if *millis >= 0.0 => Some(Self::from_millis_f64(*millis)),
            Value::Text(text) => parse_duration(text),
            _ => None,
        }
    }

    fn show(&self) -> Value {
        Value::Number(self.as_millis_f64())
    }
}

impl Scalar for String {
    fn read(value: &Value) -> Option<Self> {
        match value {
            Value::Text(text) => Some(text.clone()),
            Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
            _ => None,
        }
    }

    fn show(&self) -> Value {
        self.as_str().into()
    }
}

impl Item for String {}

/// HTTP headers. Those that describe the message's framing are the host's to write.
impl Scalar for Vec<(String, String)> {
    fn read(value: &Value) -> Option<Self> {
        let Value::Map(entries) = value else { return None };
        let header = |(name, value): &(String, Value)| {
            let frames = ["content-length", "transfer-encoding"].iter().any(|other| same_word(name, other));
            Some((name.to_ascii_lowercase(), String::read(value).filter(|_| !frames)?))
        };
        entries.iter().map(header).collect()
    }

    fn show(&self) -> Value {
        Value::map(self.iter().map(|(name, value)| (name.as_str(), value.show())))
    }
}
