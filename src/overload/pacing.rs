//! Holds back every caller of a policy when the server asks for a pause.

use crate::http::Hints;
use crate::{Nanos, settings::Retry};

#[derive(Clone, Debug, Default, PartialEq)]
#[cfg_attr(feature = "cell", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Pacing {
    paused_until: Nanos,
}

impl Pacing {
    pub fn observe(&mut self, settings: &Retry, hints: &Hints, now: Nanos) {
        if let Some(pause) = hints.retry_after.or(hints.quota_reset) {
            self.paused_until = self.paused_until.max(now + pause.min(settings.max_retry_after));
        }
    }

    /// When a call that is held back now should ask again.
    #[inline]
    pub fn holds_until(&self, now: Nanos) -> Option<Nanos> {
        (now < self.paused_until).then_some(self.paused_until)
    }
}
