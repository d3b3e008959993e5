//! The errors that work may fail with, and how a policy looks inside them.

use std::any::{Any, TypeId};
use std::borrow::Cow;
use std::error::Error as StdError;
use std::fmt::{self, Display};
use std::ops::DerefMut;
use std::sync::OnceLock;

pub(crate) type DynError = dyn StdError + 'static;

/// An error that work may fail with.
///
/// It is implemented for every [`std::error::Error`], for `Box<dyn Error>`, `anyhow::Error` and
/// `eyre::Report`, and for strings and integers. The compiler infers `Form`, which only keeps those apart.
/// Any other type that implements `Display` needs one line:
///
/// ```
/// # use std::fmt;
/// struct Offline;
///
/// impl tripline_native::WorkError for Offline {}
/// # impl fmt::Display for Offline {
/// #     fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result { f.write_str("offline") }
/// # }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be the error of a policy's work",
    note = "implement `std::error::Error` for it, or add `impl tripline_native::WorkError for {Self} {{}}`"
)]
pub trait WorkError<Form = form::Plain>: Display + 'static {
    /// The start of its chain of sources, in which a policy looks for errors that it knows.
    fn as_error(&self) -> Option<&(dyn StdError + 'static)> {
        None
    }
}

mod form {
    #[derive(Debug)]
    pub struct Plain;
    #[derive(Debug)]
    pub struct Standard;
    #[derive(Debug)]
    pub struct Boxed;

    /// `dyn Error`, be it `Send` and `Sync` or not.
    pub trait Erased {
        fn erased(&self) -> &super::DynError;
    }
}

impl<E: StdError + 'static> WorkError<form::Standard> for E {
    fn as_error(&self) -> Option<&DynError> {
        Some(self)
    }
}

// `DerefMut` leaves out `Arc<dyn Error>`, which is an error itself.
impl<E: DerefMut<Target: form::Erased> + Display + 'static> WorkError<form::Boxed> for E {
    fn as_error(&self) -> Option<&DynError> {
        Some(form::Erased::erased(&**self))
    }
}

macro_rules! erased_errors {
    ($($error:ty),*) => {$(
        impl form::Erased for $error {
            fn erased(&self) -> &DynError {
                self
            }
        }
    )*};
}

macro_rules! plain_errors {
    ($($error:ty),*) => {$(impl WorkError for $error {})*};
}

erased_errors!(dyn StdError, dyn StdError + Send, dyn StdError + Send + Sync);
plain_errors!(&'static str, String, Box<str>, Cow<'static, str>, char, bool);
plain_errors!(u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize);
#[cfg(feature = "http")]
plain_errors!(http::StatusCode);

/// How to reach the chain of one type of error.
///
/// `Error<E>` has a single `impl std::error::Error` for `io::Error` and `anyhow::Error` alike, which cannot
/// name a `Form`. So a call records the way in, by type, and `source` looks it up. The list only grows.
struct KnownType {
    id: TypeId,
    as_error: fn(&dyn Any) -> Option<&DynError>,
    next: OnceLock<Box<KnownType>>,
}

static KNOWN_TYPES: OnceLock<Box<KnownType>> = OnceLock::new();

/// Lets [`as_error`] see into errors of this type.
pub(crate) fn learn<E: WorkError<Form>, Form>() {
    let entry = || {
        Box::new(KnownType {
            id: TypeId::of::<E>(),
            as_error: |error| WorkError::<Form>::as_error(error.downcast_ref::<E>()?),
            next: OnceLock::new(),
        })
    };
    let mut known = KNOWN_TYPES.get_or_init(entry);
    while known.id != TypeId::of::<E>() {
        known = known.next.get_or_init(entry);
    }
}

/// [`WorkError::as_error`], for an error of a type that some call has failed with.
pub(crate) fn as_error<E: 'static>(error: &E) -> Option<&DynError> {
    let mut known = KNOWN_TYPES.get()?;
    while known.id != TypeId::of::<E>() {
        known = known.next.get()?;
    }
    (known.as_error)(error)
}

/// An error as the cause in a log line: its message, and that of its root cause.
pub(crate) struct Cause<'a, E>(pub &'a E);

impl<E: Display + 'static> Display for Cause<'_, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(error) = as_error(self.0) else { return self.0.fmt(f) };
        let root = super::chain::links(error).last().unwrap_or(error);
        #[cfg(feature = "reqwest")]
        if let Some(failed) =
            super::chain::links(error).find_map(|link| link.downcast_ref::<reqwest::Error>())
        {
            // reqwest's message has the URL, which may hold a key.
            return match failed.status() {
                Some(status) => write!(f, "HTTP {}", status.as_u16()),
                None if root.is::<reqwest::Error>() => Ok(()),
                None => Display::fmt(root, f),
            };
        }
        let message = self.0.to_string();
        let root_message = root.to_string();
        if message.contains(&root_message) {
            f.write_str(&message)
        } else {
            write!(f, "{message}: {root_message}")
        }
    }
}
