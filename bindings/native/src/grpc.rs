//! A policy's error as a gRPC status.

use std::sync::Arc;

use tonic::metadata::{MetadataMap, MetadataValue};
use tonic::{Code, Status};
use tripline::http::Reply;

use crate::{Details, Error};

/// The status that stands in an error's chain of sources, where tonic looks for the code to give its caller.
#[derive(Clone, Debug, Default)]
pub(crate) struct StatusLink(Option<Arc<Status>>);

impl StatusLink {
    pub fn get(&self) -> Option<&Status> {
        self.0.as_deref()
    }
}

/// The status only repeats the rest of its error.
impl PartialEq for StatusLink {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for StatusLink {}

impl<E> Details<E> {
    fn to_status(&self) -> Status {
        let failure = &self.failure;
        let mut metadata = MetadataMap::new();
        metadata.insert(Reply::ERROR_HEADER, MetadataValue::from_static(failure.code.as_str()));
        if let Some(wait) = failure.retry_after {
            metadata.insert("grpc-retry-pushback-ms", wait.ceil_millis().into());
        }
        let code = Code::from(failure.code.grpc_status().cast_signed());
        Status::with_metadata(code, failure.message(self.label.as_str()), metadata)
    }

    /// Makes tonic report this error with its proper code.
    #[cfg(feature = "tower")]
    pub(crate) fn link_grpc_status(&mut self) {
        self.grpc_status = StatusLink(Some(Arc::new(self.to_status())));
    }
}

/// Lets `?` pass on the result of a gRPC call that ran under a policy.
///
/// The upstream's own status is unchanged. A refusal or giving up is `UNAVAILABLE`, a rate limit is
/// `RESOURCE_EXHAUSTED`, and a timeout is `DEADLINE_EXCEEDED`.
impl From<Error<Status>> for Status {
    fn from(error: Error<Status>) -> Self {
        let Some(details) = error.details() else {
            return error.into_inner().expect("an error without details is the work's own");
        };
        let mut status = details.to_status();
        status.set_source(Arc::new(error));
        status
    }
}
