//! What an unused policy must not forget, in a few bytes.

use smallvec::SmallVec;

use crate::base::state::State;
use crate::base::time::Nanos;
use crate::engine::policy::Policy;
use crate::parts::retention::{FORGOTTEN_AFTER, Retention, SharedPart};

/// A fixed window's state fits in this many bytes, which need no allocation of their own.
const INLINE_BYTES: usize = 32;

/// The state of those parts of a policy that have something to remember.
#[derive(Clone, Debug)]
pub(crate) struct Packed {
    bytes: SmallVec<[u8; INLINE_BYTES]>,
    protected_until: Nanos,
    /// In whole seconds, which keeps this struct small.
    history_until: u32,
    state: State,
}

impl Packed {
    /// Whether forgetting it now would admit calls that it refuses.
    pub fn is_protected(&self, now: Nanos) -> bool {
        now < self.protected_until
    }

    /// Whether a fresh policy would do as well.
    pub fn is_expired(&self, now: Nanos) -> bool {
        !self.is_protected(now) && now.as_secs() >= self.history_until.into()
    }

    /// The breaker's state when it was packed.
    pub fn state(&self) -> State {
        self.state
    }
}

impl Policy {
    /// `None` if the policy must stay whole. It changes nothing, so no event is lost with the policy.
    pub(crate) fn pack(&self, now: Nanos) -> Option<Packed> {
        let mut bytes = Vec::with_capacity(INLINE_BYTES);
        let retention = self.shared_parts().pack(&mut bytes, self.settings(), now);
        if retention.must_stay_live {
            return None;
        }
        let history_until = if retention.has_history { now + FORGOTTEN_AFTER } else { Nanos::ZERO };
        Some(Packed {
            bytes: SmallVec::from_slice(&bytes),
            protected_until: retention.protected_until,
            history_until: u32::try_from(history_until.as_secs()).unwrap_or(u32::MAX),
            state: self.shared_parts().breaker.state(),
        })
    }

    /// Gives a new policy the state of one that was packed.
    pub(crate) fn unpack(&mut self, packed: &Packed) {
        self.shared_parts_mut().unpack(&packed.bytes);
    }

    /// What would be lost with this policy.
    pub(crate) fn retention(&self, now: Nanos) -> Retention {
        self.shared_parts().retention(self.settings(), now)
    }

    /// The end of an open breaker's wait. A self-tuning one has none, so it is when its last probe is out of date.
    pub(crate) fn open_until(&self) -> Nanos {
        let breaker = &self.shared_parts().breaker;
        if breaker.is_probing() {
            return breaker.retention(self.settings(), self.now()).protected_until;
        }
        let settings = self.settings().circuit_breaker.as_ref();
        settings.and_then(|settings| breaker.refuses_until(settings)).unwrap_or(Nanos::ZERO)
    }
}
