//! Walks an error's chain of sources, and finds a nested policy's error in it.
//!
//! [`Error`](crate::Error) is generic, so it cannot be found by downcasting, and a wrapper that is
//! `transparent` leaves it out of the chain altogether. But every wrapper passes on the call to `source`. So
//! the walk announces itself on its thread, and `Error::source` answers. This stands in for
//! `Error::provide`, which is not stable.

use std::cell::Cell;
use std::error::Error as StdError;
use std::io;
use std::sync::Arc;

use tripline::Failure;

use super::work_error::DynError;

/// A chain that is longer is taken to be a loop.
const MAX_LINKS: usize = 64;

#[derive(Clone, Copy)]
enum Search {
    Idle,
    Running,
    Found(Failure),
}

thread_local! {
    static SEARCH: Cell<Search> = const { Cell::new(Search::Idle) };
}

/// Whether `source` is being called by [`step`].
pub(crate) fn is_searching() -> bool {
    matches!(SEARCH.get(), Search::Running)
}

/// Tells [`step`], if it is the caller of `source`, that it has reached a policy's error.
pub(crate) fn report(failure: Failure) {
    if is_searching() {
        SEARCH.set(Search::Found(failure));
    }
}

/// What lies behind one error of a chain.
pub(super) struct Step<'a> {
    /// How a nested policy's call ended, if the error is that policy's.
    pub nested: Option<Failure>,
    pub next: Option<&'a DynError>,
}

pub(super) fn step(error: &DynError) -> Step<'_> {
    if let Some(inner) = wrapped_in(error) {
        return Step { nested: None, next: Some(inner) };
    }
    SEARCH.set(Search::Running);
    let next = error.source();
    match SEARCH.replace(Search::Idle) {
        Search::Found(failure) => Step { nested: Some(failure), next },
        _ => Step { nested: None, next },
    }
}

/// An error and all that caused it.
pub(crate) fn links(error: &DynError) -> impl Iterator<Item = &DynError> {
    std::iter::successors(Some(error), |&error| step(error).next).take(MAX_LINKS)
}

/// An error and its causes, up to the first nested policy's error, whose failure comes with it.
pub(super) fn own_links(error: &DynError) -> impl Iterator<Item = (&DynError, Option<Failure>)> {
    let mut next = Some(error);
    let walk = std::iter::from_fn(move || {
        let error = next?;
        let step = step(error);
        next = if step.nested.is_none() { step.next } else { None };
        Some((error, step.nested))
    });
    walk.take(MAX_LINKS)
}

/// The error inside a well-known wrapper whose `source` skips it.
fn wrapped_in(error: &DynError) -> Option<&DynError> {
    if let Some(error) = error.downcast_ref::<io::Error>() {
        return Some(error.get_ref()?);
    }
    #[cfg(feature = "reqwest")]
    match error.downcast_ref() {
        Some(reqwest_middleware::Error::Reqwest(inner)) => return Some(inner),
        Some(reqwest_middleware::Error::Middleware(inner)) => return Some(inner.as_ref()),
        None => {}
    }
    Some(&**error.downcast_ref::<Arc<dyn StdError + Send + Sync>>()?)
}
