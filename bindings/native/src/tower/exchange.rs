//! One HTTP request through a tower service, in a client or in a server.

use std::future::poll_fn;
use std::sync::Arc;

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use tower_service::Service;
use tripline::http::Resend;
use tripline::{Outcome, Settings};

use super::replay::Replay;
use super::{RequestBody, ResponseBody, ResponseFuture};
use crate::call::{ActiveCall, BodyWatch, Ended, Judge, drive};
use crate::http::exchange::{Protocol, RequestFacts, body_of, mark_last_response};
use crate::http::response_body::BoxError;
use crate::{Policy, WorkError, detachable};

pub(super) type Answer<C> = Response<ResponseBody<C>>;

/// A response body that a layer can watch.
pub trait Watchable: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static {}

impl<C: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static> Watchable for C {}

/// What differs between a client and a server. The inner service fails with an `F`, and the layer with a `G`.
pub(super) struct Side<C, F, E, G> {
    /// Whether the request is somebody else's, so that its headers prove nothing.
    pub is_proxied: bool,
    pub to_error: fn(F) -> E,
    pub judge_error: fn(&E, &Policy) -> Outcome<'static>,
    pub end: End<C, E, G>,
}

/// Makes the layer's result of the way in which its call ended.
type End<C, E, G> = fn(&Policy, Ended<Answer<C>, E>, Protocol) -> Result<Answer<C>, G>;

/// Sends `request` to `inner` under the policy.
pub(super) fn exchange<R: Replay<B>, S, B, C, E, G, Form>(
    policy: Policy,
    mut inner: S,
    request: Request<B>,
    replay: R,
    Side { is_proxied, to_error, judge_error, end }: Side<C, S::Error, E, G>,
) -> ResponseFuture<C, G>
where
    S: Service<Request<B>, Response = Response<C>, Future: Send> + Clone + Send + 'static,
    B: Send + 'static,
    C: Watchable,
    E: WorkError<Form> + Send,
    G: 'static,
    Form: 'static,
{
    let facts = RequestFacts {
        method: request.method(),
        headers: request.headers(),
        extensions: request.extensions(),
        is_proxied,
        is_replayable: R::can_copy(request.body()),
    };
    let upload = (!facts.is_replayable).then(Arc::default);
    let protocol = facts.protocol();
    let settings = policy.shared.settings();
    let options = facts.options(&settings);
    let is_write = facts.is_write(&settings);
    let goes_on = lets_work_go_on(&settings);
    drop(settings);

    let mut original = Some(request.into_parts());
    Box::pin(async move {
        let policy = &policy;
        let mut call = ActiveCall::new(policy, options, upload.clone());
        call.working.is_write = Some(is_write);
        // The closure borrows these, so that the future holds them only once.
        let original = &mut original;
        let inner = &mut inner;
        let send = move |_| {
            let (head, mut body) = match original {
                Some((head, body)) if options.resend != Some(Resend::Never) => (head.clone(), R::copy(body)),
                _ => original.take().expect("a request is replayable or sent once"),
            };
            if let Some(timer) = &upload {
                body = replay.restore(RequestBody::new(body, timer, policy));
            }
            let convert =
                move |result: Result<Response<C>, _>| Ok(result.map_err(to_error)?.map(ResponseBody::new));
            call_when_ready(inner.clone(), Request::from_parts(head, body), goes_on, convert)
        };
        let mark_and_end = |mut ended: Ended<Answer<C>, E>| {
            if let Ended::Failed { details, value: Some(response) } = &mut ended {
                mark_last_response(response.headers_mut(), &details.failure);
            }
            end(policy, ended, protocol)
        };
        drive(call, send, ByResponse { protocol, judge_error }, mark_and_end).await
    })
}

pub(super) fn lets_work_go_on(settings: &Settings) -> bool {
    settings.time_limiter.as_ref().is_some_and(|limits| !limits.cancel_running_future)
}

/// One attempt, which gives what `convert` makes of its result. If it `goes_on`, the service's future outlives a timeout.
#[allow(clippy::manual_async_fn, reason = "an `async fn` would hold its arguments twice")]
pub(super) fn call_when_ready<S: Service<Q, Future: Send + 'static>, Q, R>(
    mut inner: S,
    request: Q,
    goes_on: bool,
    convert: impl FnOnce(Result<S::Response, S::Error>) -> R,
) -> impl Future<Output = R> {
    async move {
        if let Err(error) = poll_fn(|cx| inner.poll_ready(cx)).await {
            return convert(Err(error));
        }
        convert(if goes_on { detachable(inner.call(request)).await } else { inner.call(request).await })
    }
}

struct ByResponse<E> {
    protocol: Protocol,
    judge_error: fn(&E, &Policy) -> Outcome<'static>,
}

impl<C: Watchable, E> Judge<Answer<C>, E> for ByResponse<E> {
    fn judge(&self, result: &mut Result<Answer<C>, E>, policy: &Policy) -> Outcome<'static> {
        match result {
            Ok(response) => {
                self.protocol.judge_head(policy, response.status(), response.headers(), response.extensions())
            }
            Err(error) => (self.judge_error)(error, policy),
        }
    }

    fn body(&self, response: &Answer<C>) -> Option<tripline::host::Body> {
        body_of(response.status(), response.headers(), response.body().is_end_stream())
    }

    fn watch(&self, response: Answer<C>, watch: BodyWatch) -> Answer<C> {
        let protocol = self.protocol.of_response(response.status(), response.headers());
        response.map(|body| body.watch(watch, protocol))
    }
}
