//! What only a host needs: the attempt loop, the queue's driver, the fast path and fail-over.
//!
//! Start with [`Call`], whose comment is the host's contract.

pub use crate::engine::attempt::Upload;
pub use crate::engine::call::{Attempt, Body, BodyWait, Call, CallOptions, Ending, Step};
pub use crate::engine::driver::Driver;
pub use crate::engine::failover::{Failover, FailoverCall, FastTargetAttempt, TargetId, Targets};
pub use crate::engine::fast_path::{FastAttempt, FastPath, FastPathLimits, FastRefusal};
pub use crate::engine::shed::Lag;
pub use crate::parts::bulkhead::TimedOutSlot;
pub use crate::parts::part::BatchedCounts;
