//! One HTTP request through a tower service, in a client or in a server.

use std::future::poll_fn;
use std::sync::Arc;

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use tower_service::Service;
use tripline::Outcome;
use tripline::http::Resend;

use super::replay::Replay;
use super::{RequestBody, ResponseBody, ResponseFuture};
use crate::call::{BodyWatch, Ended, Judge, drive};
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
    inner: S,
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
    let options = facts.options(&policy.shared.settings());
    let goes_on = policy.lets_work_go_on();

    let mut original = Some(request.into_parts());
    Box::pin(async move {
        let policy = &policy;
        let timer = upload.clone();
        let send = move |_| {
            let (head, mut body) = match &original {
                Some((head, body)) if options.resend != Some(Resend::Never) => (head.clone(), R::copy(body)),
                _ => original.take().expect("a request is replayable or sent once"),
            };
            if let Some(timer) = &timer {
                body = replay.restore(RequestBody::new(body, timer, policy));
            }
            let response = call_when_ready(inner.clone(), Request::from_parts(head, body), goes_on);
            async move { Ok(response.await.map_err(to_error)?.map(ResponseBody::new)) }
        };
        let mut ended =
            drive(policy, options, upload, send, ByResponse { protocol, judge_error }, |ended| ended).await;
        if let Ended::Failed { details, value: Some(response) } = &mut ended {
            mark_last_response(response.headers_mut(), &details.failure);
        }
        end(policy, ended, protocol)
    })
}

impl Policy {
    pub(super) fn lets_work_go_on(&self) -> bool {
        self.shared.settings().time_limiter.as_ref().is_some_and(|limits| !limits.cancel_running_future)
    }
}

/// One attempt. If it `goes_on`, the service's future outlives a timeout.
pub(super) async fn call_when_ready<S: Service<Q, Future: Send + 'static>, Q>(
    mut inner: S,
    request: Q,
    goes_on: bool,
) -> Result<S::Response, S::Error> {
    poll_fn(|cx| inner.poll_ready(cx)).await?;
    let response = inner.call(request);
    if goes_on { detachable(response).await } else { response.await }
}

struct ByResponse<E> {
    protocol: Protocol,
    judge_error: fn(&E, &Policy) -> Outcome<'static>,
}

impl<C: Watchable, E> Judge<Answer<C>, E> for ByResponse<E> {
    fn judge(
        &self,
        result: Result<Answer<C>, E>,
        policy: &Policy,
    ) -> (Result<Answer<C>, E>, Outcome<'static>) {
        let outcome = match &result {
            Ok(response) => {
                self.protocol.judge_head(policy, response.status(), response.headers(), response.extensions())
            }
            Err(error) => (self.judge_error)(error, policy),
        };
        (result, outcome)
    }

    fn body(&self, response: &Answer<C>) -> Option<tripline::host::Body> {
        body_of(response.status(), response.headers(), response.body().is_end_stream())
    }

    fn watch(&self, response: Answer<C>, watch: BodyWatch) -> Answer<C> {
        let protocol = self.protocol.of_response(response.status(), response.headers());
        response.map(|body| body.watch(watch, protocol))
    }
}
