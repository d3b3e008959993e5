//! The client layer around a service that is not HTTP.

use std::pin::Pin;
use std::task::{Context, Poll};

use tower_service::Service;

use super::client::ServiceError;
use super::exchange::{call_when_ready, lets_work_go_on};
use super::{ClientLayer, ClientService, Cloned};
use crate::{Error, Policy};

/// Marks a [`ClientLayer`] that takes requests of any type; see [`ClientLayer::any_request`].
#[derive(Clone, Copy, Debug)]
pub struct AnyRequest;

impl ClientLayer<AnyRequest> {
    /// The layer for a service that is not HTTP. Each attempt gets a clone of the request, and is judged as
    /// by [`Policy::execute`]. If requests write, set `retry.idempotent` to false.
    ///
    /// For a request that is a number, a string or bytes, [`ClientLayer::new`] does the same.
    ///
    /// ```
    /// use tower::{Layer, ServiceExt, service_fn};
    /// use tripline_native::{Policy, Preset, tower::ClientLayer};
    ///
    /// #[derive(Clone)]
    /// struct Lookup(u32);
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let users = service_fn(async |Lookup(id)| std::io::Result::Ok(format!("user {id}")));
    /// let users = ClientLayer::any_request(Policy::new("users", Preset::Standard)?).layer(users);
    /// assert_eq!(users.oneshot(Lookup(7)).await?, "user 7");
    /// # Ok(()) }
    /// ```
    pub fn any_request(policy: Policy) -> Self {
        Self { policy, replay: AnyRequest }
    }
}

/// A request that a layer of the kind `Kind` sends as it is. It cannot be an `http::Request` for [`Cloned`].
pub trait PlainRequest<Kind>: Clone + Send + 'static {}

impl<Q: Clone + Send + 'static> PlainRequest<AnyRequest> for Q {}

macro_rules! plain_requests {
    ($($request:ty),*) => {$(impl PlainRequest<Cloned> for $request {})*};
}

plain_requests!((), &'static str, String, Vec<u8>, bytes::Bytes);
plain_requests!(u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize);

type Answer<T, E> = Pin<Box<dyn Future<Output = Result<T, Error<E>>> + Send>>;

/// The two kinds of layer have an impl each, so that the compiler can tell them from the one for HTTP.
macro_rules! plain_service {
    ($kind:ty) => {
        impl<S, Q: PlainRequest<$kind>, const BOXED: bool> Service<Q> for ClientService<S, $kind, BOXED>
        where
            S: Service<Q, Response: 'static, Error: ServiceError<BOXED>, Future: Send>
                + Clone
                + Send
                + 'static,
        {
            type Response = S::Response;
            type Error = Error<<S::Error as ServiceError<BOXED>>::Error>;
            type Future = Answer<S::Response, <S::Error as ServiceError<BOXED>>::Error>;

            fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
                Poll::Ready(Ok(()))
            }

            fn call(&mut self, request: Q) -> Self::Future {
                send(
                    self.layer.policy.clone(),
                    self.inner.clone(),
                    request,
                    ServiceError::<BOXED>::into_error,
                )
            }
        }
    };
}

plain_service!(AnyRequest);
plain_service!(Cloned);

fn send<S, Q, E>(policy: Policy, inner: S, request: Q, to_error: fn(S::Error) -> E) -> Answer<S::Response, E>
where
    S: Service<Q, Response: 'static, Future: Send> + Clone + Send + 'static,
    Q: Clone + Send + 'static,
    E: std::error::Error + Send + 'static,
{
    Box::pin(async move {
        let goes_on = lets_work_go_on(&policy.shared.settings());
        let attempt = move |_| {
            call_when_ready(inner.clone(), request.clone(), goes_on, move |result| result.map_err(to_error))
        };
        policy.execute(attempt).await
    })
}
