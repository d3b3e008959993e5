//! Work that borrows something mutably, such as a connection.

use parking_lot::Mutex;
use tripline::http::Resend;

use crate::{Attempt, Call, Classify, Error, Policy, WorkError};

impl Policy {
    /// As [`execute`](Self::execute), and lends `state` to each attempt in turn. The call is never hedged.
    ///
    /// ```
    /// use tokio::io::{AsyncWriteExt, sink};
    /// use tripline_native::{Policy, Preset};
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let policy = Policy::new("log", Preset::Standard)?;
    /// let mut connection = sink();
    /// policy.execute_mut(&mut connection, async |connection, _attempt| connection.write_all(b"PING").await).await?;
    /// # Ok(()) }
    /// ```
    // The state is an argument because the compiler cannot prove `Send` for a call that takes an `AsyncFnMut`.
    pub async fn execute_mut<S: ?Sized, T: 'static, E: WorkError<Form>, Form>(
        &self,
        state: &mut S,
        work: impl AsyncFnOnce(&mut S, Attempt<'_>) -> Result<T, E> + Clone,
    ) -> Result<T, Error<E>> {
        self.call().execute_mut(state, work).await
    }
}

impl<C> Call<'_, C> {
    /// See [`Policy::execute_mut`].
    pub async fn execute_mut<S: ?Sized, T, E: WorkError<Form>, Form>(
        mut self,
        state: &mut S,
        work: impl AsyncFnOnce(&mut S, Attempt<'_>) -> Result<T, E> + Clone,
    ) -> Result<T, Error<E>>
    where
        C: Classify<T, E>,
    {
        self.options.resend = self.options.resend.min(Some(Resend::Always));
        let home = &Mutex::new(Some(state));
        let attempt = move |attempt| {
            let mut loan = Loan { state: home.lock().take(), home };
            let work = work.clone();
            async move { work(loan.state(), attempt).await }
        };
        self.execute(attempt).await
    }
}

/// Returns the state when its attempt ends or is dropped.
struct Loan<'h, 's, S: ?Sized> {
    state: Option<&'s mut S>,
    home: &'h Mutex<Option<&'s mut S>>,
}

impl<S: ?Sized> Loan<'_, '_, S> {
    fn state(&mut self) -> &mut S {
        self.state.as_mut().expect("a call that is not hedged drops each attempt before the next")
    }
}

impl<S: ?Sized> Drop for Loan<'_, '_, S> {
    fn drop(&mut self) {
        *self.home.lock() = self.state.take();
    }
}
