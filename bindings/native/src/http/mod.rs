//! HTTP requests and responses, in the terms that the core judges.

#[cfg(any(feature = "tower", feature = "reqwest"))]
pub(crate) mod exchange;
pub(crate) mod reply;
#[cfg(any(feature = "tower", feature = "reqwest"))]
pub(crate) mod request_body;
#[cfg(any(feature = "tower", feature = "reqwest"))]
pub(crate) mod response_body;

use tripline::{Kind, Outcome};

use crate::classify::responses::HttpValue;
use crate::classify::{Redirects, of_error};
use crate::{Classify, Policy};

/// The classifier for an `http::Response` with any body. [`Standard`](crate::Standard) knows only the common ones.
///
/// The work may also give a body that it has read, as a string or as bytes. An error of unknown kind is taken
/// for a transport error.
///
/// ```
/// use tripline_native::{Policy, Preset, http::Http};
///
/// let policy = Policy::new("search", Preset::Standard)?;
/// let response = policy.call().classify(Http).execute_blocking(|attempt| {
///     http::Response::builder().status(if attempt.number() == 1 { 503 } else { 200 }).body([1, 2, 3])
/// })?;
/// assert_eq!(response.status(), 200);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct Http;

impl Http {
    /// The same classifier. `Http` takes a `Box<dyn Error>` or an `anyhow::Error` as it is.
    ///
    /// ```
    /// use tripline_native::{Policy, Preset, http::Http};
    ///
    /// let policy = Policy::new("search", Preset::Standard)?;
    /// let send = |_| -> Result<_, Box<dyn std::error::Error>> { Ok(http::Response::builder().body("")?) };
    /// assert!(policy.call().classify(Http.boxed_errors()).execute_blocking(send).is_ok());
    /// # Ok::<(), tripline_native::SettingsError>(())
    /// ```
    pub fn boxed_errors(self) -> Self {
        self
    }
}

impl<T: HttpValue, E: 'static> Classify<T, E> for Http {
    fn classify(&self, result: &Result<T, E>, policy: &Policy) -> Outcome<'static> {
        match result {
            Ok(value) => value.outcome(policy),
            Err(error) => of_error(error, Kind::Transport, Redirects::ByClient, policy),
        }
    }
}

/// The outcome of a gRPC call that failed with this code, for a classifier. With the `tonic` feature, a policy
/// judges a `tonic::Status` so by itself.
///
/// ```
/// use tripline_native::http::grpc_error;
///
/// const NOT_FOUND: u32 = 5;
/// assert_eq!(grpc_error(NOT_FOUND).status, Some(404));
/// ```
pub fn grpc_error(code: u32) -> Outcome<'static> {
    // tonic reports its own timeouts with this code, and they must not hide a hung server.
    const CANCELLED: u32 = 1;
    Outcome { cut_short: code == CANCELLED, ..Outcome::grpc(code) }
}

/// A request's extension that says whether it may be sent again, whatever its method.
///
/// `Idempotent(true)` also lets it be hedged. The tower layers and the reqwest middleware read it, as they do
/// [`Permits`], [`Cost`] and a [`Priority`](crate::Priority).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Idempotent(pub bool);

/// A request's extension with the meaning of [`Call::permits`](crate::Call::permits).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Permits(pub u32);

/// A request's extension with the meaning of [`Call::cost`](crate::Call::cost).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cost(pub u32);
