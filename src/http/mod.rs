//! What HTTP's methods, statuses and headers mean to a policy.

mod date;
mod grpc;
mod hints;
mod quota;
mod reply;
mod resend;
mod retry_after;

pub use crate::base::outcome::Hints;
pub use grpc::*;
pub use reply::Reply;
pub use resend::{Request, Resend};
pub use retry_after::parse_retry_after;
