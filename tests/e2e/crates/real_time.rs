//! Time limits in a service's build, on the real clock. The crate's own tests mostly pause tokio's.

use std::future::pending;
use std::time::{Duration, Instant};

use tripline_native::settings::{Bulkhead, TimeLimiter};
use tripline_native::{ErrorCode, Policy, Settings};

async fn ends_after(limit: Duration, settings: Settings, code: ErrorCode) {
    let policy = Policy::new("slow", settings).unwrap();
    let start = Instant::now();
    let error = policy.execute(|_| pending::<Result<(), &str>>()).await.unwrap_err();
    assert_eq!(error.code(), code);
    // The processor's counter is calibrated, not exact.
    assert!(start.elapsed() >= limit.mul_f64(0.99));
}

#[tokio::main]
async fn main() {
    // Limits that are near and far, with pauses in which the shared timer's task ends.
    for limit in [300, 20, 150].map(Duration::from_millis) {
        let attempt = Settings::new().time_limiter(TimeLimiter::new().timeout_duration(limit));
        let total = Settings::new().time_limiter(TimeLimiter::new().total_duration(limit));
        let queue =
            Settings::new().bulkhead(Bulkhead::new().max_concurrent_calls(0).max_wait_duration(limit));
        tokio::join!(
            ends_after(limit, attempt, ErrorCode::Timeout),
            ends_after(limit, total, ErrorCode::Timeout),
            ends_after(limit, queue, ErrorCode::BulkheadFull),
        );
        tokio::time::sleep(Duration::from_millis(80)).await;
    }
    println!("all on time");
}
