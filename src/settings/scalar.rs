//! Single values and lists, read as people write them: quoted numbers, `yes` and `no`, comma lists.

use super::schema::{Allowed, Setting};
use super::{SettingsError, parse_duration};
use crate::base::text::parse_number;
use crate::base::time::Nanos;
use crate::base::value::{Value, is_exact_integer};
use crate::base::words::Word;

/// A single value. A written one replaces the inherited one whole.
pub(crate) trait Scalar: Sized {
    fn read(value: &Value) -> Option<Self>;

    fn show(&self) -> Value;

    /// The length of the text that it holds, if any.
    fn text_bytes(&self) -> usize {
        0
    }
}

impl<T: Scalar> Setting for T {
    fn merge(&mut self, written: &Value, allowed: &Allowed) -> Result<(), SettingsError> {
        if *written != Value::Null {
            *self = allowed.read(written)?;
        }
        Ok(())
    }

    fn write(&self) -> Value {
        self.show()
    }

    fn heap_bytes(&self) -> usize {
        self.text_bytes()
    }
}

/// About what a member of a list takes, without its text.
pub(super) const BYTES_PER_ITEM: usize = 32;

/// A member of a list.
pub(crate) trait Item: Scalar {}

impl<T: Item> Setting for Vec<T> {
    fn merge(&mut self, written: &Value, allowed: &Allowed) -> Result<(), SettingsError> {
        self.clear();
        if *written == Value::Null {
            return Ok(());
        }
        for item in written.items() {
            if let Value::Text(text) = item {
                for part in text.split(',').map(str::trim).filter(|part| !part.is_empty()) {
                    self.push(allowed.read(&part.into())?);
                }
            } else {
                self.push(allowed.read(item)?);
            }
        }
        Ok(())
    }

    fn write(&self) -> Value {
        Value::List(self.iter().map(T::show).collect())
    }

    fn heap_bytes(&self) -> usize {
        self.iter().map(|item| BYTES_PER_ITEM + item.text_bytes()).sum()
    }

    fn check(&self, allowed: &Allowed) -> Result<(), SettingsError> {
        self.iter().try_for_each(|item| allowed.check(&item.show()))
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
        let with_unit = if let Value::Text(text) = value { parse_duration(text) } else { None };
        with_unit.or_else(|| f64::read(value).filter(|millis| *millis >= 0.0).map(Self::from_millis_f64))
    }

    fn show(&self) -> Value {
        Value::Number(self.as_millis_f64())
    }
}

impl Scalar for String {
    fn read(value: &Value) -> Option<Self> {
        match value {
            // The parser has lost such a number's spelling: `1.10` would become `1.1`.
            Value::Number(number) if !is_exact_integer(*number) => None,
            _ => value.to_text(),
        }
    }

    fn show(&self) -> Value {
        self.as_str().into()
    }

    fn text_bytes(&self) -> usize {
        self.len()
    }
}

impl Item for String {}

impl<T: Word> Scalar for T {
    fn read(value: &Value) -> Option<Self> {
        let Value::Text(word) = value else { return None };
        Self::from_word(word.trim())
    }

    fn show(&self) -> Value {
        self.as_str().into()
    }
}
