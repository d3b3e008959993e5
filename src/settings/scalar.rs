//! Single values and lists, read as people write them: quoted numbers, `yes` and `no`, comma lists.

use super::schema::{Allowed, Setting};
use super::{SettingsError, parse_duration};
use crate::base::text::parse_number;
use crate::base::time::Nanos;
use crate::base::value::{Value, is_exact_integer};
use crate::base::words::Word;

/// A value that replaces, and is never merged with, the one before it.
pub(crate) trait Scalar: Sized {
    fn read(value: &Value) -> Option<Self>;

    fn show(&self) -> Value;
}

/// Any scalar, so that the rules for all of them are compiled once.
trait Slot {
    /// Takes a written value if it is of the right type, and shows what became of it.
    fn fill(&mut self, written: &Value) -> Option<Value>;
}

impl<T: Scalar> Slot for T {
    fn fill(&mut self, written: &Value) -> Option<Value> {
        *self = T::read(written)?;
        Some(self.show())
    }
}

#[inline(never)]
fn merge_scalar(slot: &mut dyn Slot, written: &Value, allowed: &Allowed) -> Result<(), SettingsError> {
    if matches!(written, Value::Null) { Ok(()) } else { allowed.check(slot.fill(written), Some(written)) }
}

impl<T: Scalar> Setting for T {
    fn merge(&mut self, written: &Value, allowed: &Allowed) -> Result<(), SettingsError> {
        merge_scalar(self, written, allowed)
    }

    fn write(&self) -> Value {
        self.show()
    }
}

/// A member of a list.
pub(crate) trait Item: Scalar {}

/// Gives `take` each item to read, and checks what became of it.
#[inline(never)]
fn each_item(
    written: &Value,
    allowed: &Allowed,
    take: &mut dyn FnMut(&Value) -> Option<Value>,
) -> Result<(), SettingsError> {
    let mut take = |item: &Value| allowed.check(take(item), Some(item));
    for item in if matches!(written, Value::Null) { &[] } else { written.items() } {
        let Value::Text(text) = item else {
            take(item)?;
            continue;
        };
        for part in text.split(',').map(str::trim).filter(|part| !part.is_empty()) {
            take(&part.into())?;
        }
    }
    Ok(())
}

impl<T: Item> Setting for Vec<T> {
    fn merge(&mut self, written: &Value, allowed: &Allowed) -> Result<(), SettingsError> {
        self.clear();
        each_item(written, allowed, &mut |item| {
            self.push(T::read(item)?);
            self.last().map(T::show)
        })
    }

    fn write(&self) -> Value {
        Value::List(self.iter().map(T::show).collect())
    }

    fn check(&self, allowed: &Allowed) -> Result<(), SettingsError> {
        self.iter().try_for_each(|item| allowed.check(Some(item.show()), None))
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
        // Such a number has lost its spelling: `1.10` would become `1.1`.
        value.to_text().filter(|_| !matches!(value, Value::Number(number) if !is_exact_integer(*number)))
    }

    fn show(&self) -> Value {
        self.as_str().into()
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
