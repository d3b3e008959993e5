//! Lets the calls that have begun come to their end, and starts nothing new, as a process shuts down.

use crate::base::failure::{ErrorCode, Refusal};
use crate::base::time::Nanos;
use crate::parts::part::{AdmissionRequest, Context, Objection, Part, Repeat, Skip, SkipLimits, Veto};

const DRAINING: Refusal = Refusal { code: ErrorCode::ServiceUnavailable, retry_after: None };

#[derive(Clone, Debug, Default)]
pub(crate) struct Drain {
    has_begun: bool,
}

impl Drain {
    pub fn begin(&mut self) {
        self.has_begun = true;
    }

    pub fn has_begun(&self) -> bool {
        self.has_begun
    }
}

impl Part for Drain {
    /// Whether the attempt asked before the drain began. A first attempt that did may go on waiting.
    type Grant = bool;

    fn new(_now: Nanos) -> Self {
        Self::default()
    }

    fn fast_path(&mut self, _limits: &mut SkipLimits, _cx: &mut Context<'_>) -> Skip {
        if self.has_begun { Skip::Ask } else { Skip::Admit }
    }

    #[inline]
    fn admit(
        &mut self,
        came_before: &mut bool,
        request: &AdmissionRequest,
        _cx: &mut Context<'_>,
    ) -> Result<(), Objection> {
        if self.has_begun && (request.is_repeat || !*came_before) {
            return Err(Objection::Refuse(DRAINING));
        }
        *came_before = true;
        Ok(())
    }

    fn allow_repeat(&mut self, _repeat: Repeat, _cx: &mut Context<'_>) -> Result<(), Veto> {
        if self.has_begun { Err(Veto::Refused(DRAINING)) } else { Ok(()) }
    }
}
