//! One table per part says what its keys are. Reading, checking, writing and documenting all follow it.

use std::fmt;

use super::SettingsError;
use super::scalar::{Scalar, flag};
use crate::base::text::{listed, same_word};
use crate::base::time::Nanos;
use crate::base::value::Value;

/// A key of a part.
#[derive(Clone, Copy, Debug)]
pub struct Key {
    /// Its name in a config file.
    pub name: &'static str,
    /// The values that it takes.
    pub allowed: Allowed,
    /// What it means, for the schema, the reference and editors.
    pub doc: &'static str,
}

/// The values that a key takes.
#[derive(Clone, Copy, Debug)]
pub enum Allowed {
    /// `true` or `false`.
    Flag,
    /// A whole number between the two, inclusive.
    Whole(u32, u32),
    /// A number above zero and at most this.
    Positive(f64),
    /// A number from zero to below one.
    Fraction,
    /// A number from 0 to 100.
    Percentage,
    /// A duration of at least this.
    Duration(Nanos),
    /// One of these words.
    OneOf(&'static [&'static str]),
    /// HTTP statuses and classes of them.
    Statuses,
    /// A list of names.
    Names,
    /// Any text.
    Text,
    /// Text that may stand in an HTTP header.
    HeaderValue,
    /// HTTP header names with their values.
    Headers,
    /// A part with these keys.
    Part(&'static [Key]),
}

impl Allowed {
    /// Checks a value that was set in code.
    pub(super) fn check(&self, value: &Value) -> Result<(), SettingsError> {
        if self.admits(value) { Ok(()) } else { Err(SettingsError::not_allowed(value, self)) }
    }

    /// Converts and checks a value from a file. An error quotes the value as it was written.
    pub(super) fn read<T: Scalar>(&self, written: &Value) -> Result<T, SettingsError> {
        match T::read(written) {
            Some(value) if self.admits(&value.show()) => Ok(value),
            _ => Err(SettingsError::not_allowed(written, self)),
        }
    }

    fn admits(&self, value: &Value) -> bool {
        match (*self, value) {
            (Self::Whole(min, max), Value::Number(n)) => (f64::from(min)..=f64::from(max)).contains(n),
            (Self::Positive(max), Value::Number(n)) => *n > 0.0 && *n <= max,
            (Self::Fraction, Value::Number(n)) => (0.0..1.0).contains(n),
            (Self::Percentage, Value::Number(n)) => (0.0..=100.0).contains(n),
            (Self::Duration(min), Value::Number(millis)) => *millis >= min.as_millis_f64(),
            (Self::OneOf(words), Value::Text(word)) => words.contains(&word.as_str()),
            (Self::HeaderValue, Value::Text(text)) => text.bytes().all(|byte| matches!(byte, b' '..=b'~')),
            (Self::Statuses, Value::Number(status)) => (100.0..600.0).contains(status),
            (Self::Statuses, Value::Text(class)) => matches!(class.as_bytes(), [b'1'..=b'5', _, _]),
            // A mistyped list leaves these characters in a name, which would then never match.
            (Self::Names, Value::Text(name)) => {
                !name.starts_with('-') && !name.bytes().any(|byte| b" \n\"'[];".contains(&byte))
            }
            _ => true,
        }
    }
}

impl fmt::Display for Allowed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Flag => f.write_str("true or false"),
            Self::Whole(min, max) => write!(f, "a whole number from {min} to {max}"),
            Self::Positive(max) => write!(f, "a number above 0 and at most {max}"),
            Self::Fraction => f.write_str("a number from 0 to below 1"),
            Self::Percentage => f.write_str("a percentage from 0 to 100"),
            Self::Duration(min) => write!(
                f,
                "a duration of at least {min}, such as \"500ms\", \"1.5s\", \"1m30s\", \"PT10S\" or a number of milliseconds"
            ),
            Self::OneOf(words) => write!(f, "one of {}", listed(words.iter().copied())),
            Self::Statuses => {
                f.write_str("a list of HTTP statuses from 100 to 599 or classes, such as [429, \"5xx\"]")
            }
            Self::Names => f.write_str("a list of names"),
            Self::Text => f.write_str("text"),
            Self::HeaderValue => f.write_str("printable ASCII text"),
            Self::Headers => f.write_str("a map from header names to printable ASCII text"),
            Self::Part(_) => f.write_str("a map of settings, or true or false"),
        }
    }
}

/// A value in the settings: a single one, a list or a whole part.
pub(crate) trait Setting {
    /// Overrides this setting with a written value.
    fn merge(&mut self, written: &Value, allowed: &Allowed) -> Result<(), SettingsError>;

    /// Overrides this setting with one from a builder method. A part takes only the keys that were set.
    fn refine(&mut self, newer: Self)
    where
        Self: Sized,
    {
        *self = newer;
    }

    /// Treats what builder methods have set so far as a preset's values, which the user did not write.
    fn forget_written(&mut self) {}

    fn write(&self) -> Value;

    /// About how much memory a copy takes besides the setting itself.
    fn heap_bytes(&self) -> usize;

    fn check(&self, allowed: &Allowed) -> Result<(), SettingsError> {
        allowed.check(&self.write())
    }
}

impl<T: Setting + Default> Setting for Option<T> {
    /// `null` unsets an optional key, and leaves a part as it is. `false` turns a part off, and `true` on.
    fn merge(&mut self, written: &Value, allowed: &Allowed) -> Result<(), SettingsError> {
        match (allowed, written, flag(written)) {
            (Allowed::Part(_), Value::Null, _) => {}
            (Allowed::Part(_), _, Some(true)) => _ = self.get_or_insert_default(),
            (Allowed::Part(_), _, Some(false)) | (_, Value::Null, _) => *self = None,
            _ => self.get_or_insert_default().merge(written, allowed)?,
        }
        Ok(())
    }

    fn refine(&mut self, newer: Self) {
        match (self, newer) {
            (Some(older), Some(newer)) => older.refine(newer),
            (older, newer) => *older = newer,
        }
    }

    fn forget_written(&mut self) {
        self.iter_mut().for_each(T::forget_written);
    }

    fn write(&self) -> Value {
        self.as_ref().map_or(Value::Null, T::write)
    }

    fn heap_bytes(&self) -> usize {
        self.as_ref().map_or(0, T::heap_bytes)
    }

    fn check(&self, allowed: &Allowed) -> Result<(), SettingsError> {
        self.as_ref().map_or(Ok(()), |value| value.check(allowed))
    }
}

/// Rules of a part that span several keys.
pub(crate) trait Rules {
    /// Clears inherited values that would keep a newly written key from taking effect.
    fn make_way(&mut self, _is_written: &dyn Fn(&str) -> bool) {}

    /// Runs after a builder method has set a key.
    fn after_builder(&mut self) {}

    fn check_together(&self) -> Result<(), SettingsError> {
        Ok(())
    }
}

/// Which keys of a part the user has set, by their places in its table. Settings compare by value alone.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct WrittenKeys(u64);

impl WrittenKeys {
    /// The keys that `map` gives a value, in any spelling.
    pub fn of(keys: &[Key], map: &Value) -> Self {
        let with_values = map.entries().iter().filter(|(_, value)| *value != Value::Null);
        let indexes = with_values.filter_map(|(name, _)| index_of(keys, name));
        Self(indexes.fold(0, |bits, index| bits | 1 << index))
    }

    fn bit(keys: &[Key], name: &str) -> u64 {
        keys.iter().position(|key| key.name == name).map_or(0, |index| 1 << index)
    }

    pub fn insert(&mut self, keys: &[Key], name: &str) {
        self.0 |= Self::bit(keys, name);
    }

    pub fn extend(&mut self, other: Self) {
        self.0 |= other.0;
    }

    pub fn contains(self, keys: &[Key], name: &str) -> bool {
        self.0 & Self::bit(keys, name) != 0
    }
}

impl PartialEq for WrittenKeys {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

fn index_of(keys: &[Key], written: &str) -> Option<usize> {
    keys.iter().position(|key| same_word(key.name, written))
}

pub(crate) fn merge_fields(
    keys: &'static [Key],
    fields: &mut [&mut dyn Setting],
    written: &Value,
) -> Result<(), SettingsError> {
    let Value::Map(entries) = written else {
        return Err(SettingsError::not_allowed(written, &Allowed::Part(keys)));
    };
    let mut is_seen = vec![false; keys.len()];
    for (name, value) in entries {
        let index = index_of(keys, name).ok_or_else(|| SettingsError::unknown_key(name, keys))?;
        let key = &keys[index];
        if is_seen[index] {
            return Err(SettingsError::at(key.name, "this key is written twice"));
        }
        is_seen[index] = true;
        fields[index].merge(value, &key.allowed).map_err(|error| error.under(key.name))?;
    }
    Ok(())
}

pub(crate) fn check_fields(keys: &[Key], fields: &[&dyn Setting]) -> Result<(), SettingsError> {
    let mut known = keys.iter().zip(fields);
    known.try_for_each(|(key, field)| field.check(&key.allowed).map_err(|error| error.under(key.name)))
}

pub(crate) fn write_fields(keys: &[Key], fields: &[&dyn Setting]) -> Value {
    Value::map(keys.iter().zip(fields).map(|(key, field)| (key.name, field.write())))
}

/// Declares a part: its struct, defaults, builder methods and table of keys.
///
/// A line reads `"key" field: Type = default, allowed, builder argument`.
macro_rules! part {
    ($(#[doc = $about:literal])* $part:ident {
        $($(#[doc = $doc:literal])+ $key:literal $field:ident: $type:ty = $default:expr, $allowed:expr, $input:tt;)+
    }) => {
        $(#[doc = $about])*
        #[derive(Clone, Debug, PartialEq)]
        #[non_exhaustive]
        pub struct $part {
            $($(#[doc = $doc])+ pub $field: $type,)+
            pub(crate) written_keys: $crate::settings::schema::WrittenKeys,
        }

        impl Default for $part {
            fn default() -> Self {
                Self { $($field: $default,)+ written_keys: Default::default() }
            }
        }

        impl $part {
            /// The keys of this part, in the order of its fields.
            pub const KEYS: &'static [$crate::settings::Key] =
                &[$($crate::settings::Key { name: $key, allowed: $allowed, doc: concat!($($doc),+) },)+];

            /// The defaults.
            pub fn new() -> Self {
                Self::default()
            }

            /// Whether a config or a builder method has set this key, as opposed to a preset or a default.
            #[allow(dead_code, reason = "only some parts have a rule that asks")]
            pub(crate) fn is_written(&self, key: &str) -> bool {
                self.written_keys.contains(Self::KEYS, key)
            }

            /// The body of a builder method: `set` changes the field of `key`.
            fn with_key(mut self, key: &str, set: impl FnOnce(&mut Self)) -> Self {
                set(&mut self);
                self.written_keys.insert(Self::KEYS, key);
                $crate::settings::schema::Rules::after_builder(&mut self);
                self
            }

            $($crate::settings::schema::part!(@builder $(#[doc = $doc])+ $key $field $input);)+
        }

        impl $crate::settings::schema::Setting for $part {
            fn merge(&mut self, written: &$crate::base::value::Value, _: &Allowed) -> Result<(), $crate::settings::SettingsError> {
                let keys = $crate::settings::schema::WrittenKeys::of(Self::KEYS, written);
                $crate::settings::schema::Rules::make_way(self, &|key| keys.contains(Self::KEYS, key));
                self.written_keys.extend(keys);
                $crate::settings::schema::merge_fields(Self::KEYS, &mut [$(&mut self.$field),+], written)
            }

            fn refine(&mut self, mut newer: Self) {
                // A field can also be assigned to.
                let defaults = Self::default();
                $(if newer.$field != defaults.$field {
                    newer.written_keys.insert(Self::KEYS, $key);
                })+
                let keys = newer.written_keys;
                $crate::settings::schema::Rules::make_way(self, &|key| keys.contains(Self::KEYS, key));
                $(if keys.contains(Self::KEYS, $key) {
                    self.$field.refine(newer.$field);
                })+
                self.written_keys.extend(keys);
            }

            fn forget_written(&mut self) {
                self.written_keys = Default::default();
                $(self.$field.forget_written();)+
            }

            fn write(&self) -> $crate::base::value::Value {
                $crate::settings::schema::write_fields(Self::KEYS, &[$(&self.$field),+])
            }

            fn heap_bytes(&self) -> usize {
                0 $(+ self.$field.heap_bytes())+
            }

            fn check(&self, _: &Allowed) -> Result<(), $crate::settings::SettingsError> {
                $crate::settings::schema::check_fields(Self::KEYS, &[$(&self.$field),+])?;
                $crate::settings::schema::Rules::check_together(self)
            }
        }
    };
    (@builder $(#[doc = $doc:literal])+ $key:literal $field:ident duration) => {
        $(#[doc = $doc])+
        #[must_use]
        pub fn $field(self, value: std::time::Duration) -> Self {
            self.with_key($key, |part| part.$field = $crate::base::time::Nanos::from(value).into())
        }
    };
    (@builder $(#[doc = $doc:literal])+ $key:literal $field:ident [$item:ty]) => {
        $(#[doc = $doc])+
        #[must_use]
        pub fn $field(self, items: impl IntoIterator<Item = impl Into<$item>>) -> Self {
            let items: Vec<$item> = items.into_iter().map(Into::into).collect();
            self.with_key($key, |part| part.$field = items.into())
        }
    };
    (@builder $(#[doc = $doc:literal])+ $key:literal $field:ident $input:ty) => {
        $(#[doc = $doc])+
        #[must_use]
        pub fn $field(self, value: $input) -> Self {
            self.with_key($key, |part| $crate::settings::schema::Setting::refine(&mut part.$field, value.into()))
        }
    };
}
pub(crate) use part;
