//! One breaker and one rate limit across a fleet.
