//! What the Envoy filter and the config in front of it must agree on, for a route that retries.

use crate::settings::Settings;

/// The request header that ties a call's attempts together. The route in front overwrites it with a new id, and
/// the route behind removes it.
pub const LINK_HEADER: &str = "x-tripline-call";
/// The response header on which the route in front sends the request again.
pub const RETRY_HEADER: &str = "x-tripline-retry";
/// The `root_id` that tells the filter that it is behind such a route.
pub const ROOT_ID: &str = "behind-hop";
/// The largest request body that the route in front keeps for another attempt: Envoy's default buffer.
pub const MAX_BODY_BYTES: u64 = 1 << 20;

/// Whether a policy can make a second attempt, and so needs the hop.
pub fn is_needed(settings: &Settings) -> bool {
    settings.retry.as_ref().is_some_and(|retry| retry.max_attempts > 1)
}
