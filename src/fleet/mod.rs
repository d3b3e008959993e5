//! One breaker and one rate limit across many instances.
