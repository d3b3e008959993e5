//! Shows on standard error how far a long task has come.

use std::time::Duration;

use web_time::Instant;

use crate::system;

/// Stays silent for a second. Then it rewrites one line on a terminal, or adds a line now and then to a log.
pub struct Progress {
    task: &'static str,
    next_at: Instant,
    has_line: bool,
}

impl Progress {
    pub fn new(task: &'static str) -> Self {
        Self { task, next_at: Instant::now() + Duration::from_secs(1), has_line: false }
    }

    /// `share` is from 0 to 1.
    pub fn show(&mut self, share: f64) {
        if Instant::now() >= self.next_at {
            self.has_line = system::errors_go_to_terminal();
            let (ending, pause) = if self.has_line { ('\r', 100) } else { ('\n', 5_000) };
            system::print_error(&format!("{}: {:3.0}%{ending}", self.task, share * 100.0));
            self.next_at = Instant::now() + Duration::from_millis(pause);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.has_line {
            system::print_error(&format!("{:20}\r", ""));
        }
    }
}
