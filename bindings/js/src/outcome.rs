//! The facts of an attempt, as JavaScript reports them.

use tripline::http::Hints;
use tripline::{Nanos, Outcome, Verdict};
use wasm_bindgen::prelude::*;

use crate::convert::{failure, optional_flag, optional_nanos, optional_wait};
use crate::engine::{with_decider, with_engine};

#[wasm_bindgen]
extern "C" {
    /// An object whose `get` gives a header's value, and never throws.
    #[wasm_bindgen(typescript_type = "{ get(name: string): string | undefined }")]
    pub type HeaderSource;

    #[wasm_bindgen(method)]
    fn get(this: &HeaderSource, name: &str) -> Option<String>;
}

/// An outcome that owns its text, between its report and the `finish` or `record` that takes it.
#[derive(Default)]
pub(crate) struct Report {
    outcome: Outcome<'static>,
    error_name: String,
    method: Option<String>,
    key: String,
}

impl Report {
    pub fn outcome(&self) -> Outcome<'_> {
        Outcome {
            error_name: &self.error_name,
            method: self.method.as_deref(),
            idempotency_key: self.key.as_bytes(),
            ..self.outcome
        }
    }
}

fn amend(change: impl FnOnce(&mut Report)) {
    with_engine(|engine| change(engine.report.get_or_insert_default()));
}

/// Starts a report: with a response, or with a plain value if `status` is 0.
#[wasm_bindgen(js_name = reportResponse)]
pub fn report_response(policy: u32, status: u16, headers: Option<HeaderSource>, wall_millis: f64) {
    let settings = with_decider(policy, |policy| policy.settings().clone());
    let hints = match (settings, headers) {
        (Some(settings), Some(headers)) if settings.wants_hints(status) => {
            Hints::read(&settings, status, |name| headers.get(name), wall_millis as i64)
        }
        _ => Hints::NONE,
    };
    let outcome = Outcome { status: (status > 0).then_some(status), hints, ..Outcome::success() };
    with_engine(|engine| engine.report = Some(Report { outcome, ..Report::default() }));
}

/// Adds to the report that the work threw.
#[wasm_bindgen(js_name = reportError)]
pub fn report_error(name: String, code: &str, may_be_redirected: bool, method: Option<String>, key: String) {
    amend(|report| {
        let Outcome { kind, status, .. } =
            Outcome::thrown(&name, code, report.outcome.status, may_be_redirected);
        report.outcome = Outcome { kind, status, ..report.outcome };
        (report.error_name, report.method, report.key) = (name, method, key);
    });
}

/// Adds to the report that the work threw another policy's error.
#[wasm_bindgen(js_name = reportNested)]
pub fn report_nested(code: &str, attempts: u32, retry_after: f64, may_have_executed: bool) {
    amend(|report| report.outcome = Outcome::nested(failure(code, attempts, retry_after, may_have_executed)));
}

/// Adds a classifier's word to the report. `verdict` indexes success, failure, ignored; negative numbers are unset.
#[wasm_bindgen(js_name = reportVerdict)]
pub fn report_verdict(verdict: i32, retry: i32, retry_after: f64) {
    amend(|Report { outcome, .. }| {
        outcome.verdict =
            [Verdict::Success, Verdict::Failure, Verdict::Ignored].get(verdict as usize).copied();
        outcome.retry = optional_flag(retry);
        outcome.hints.retry_after = optional_nanos(retry_after).or(outcome.hints.retry_after);
    });
}

/// Gives milliseconds, or -1 if the header is to be ignored.
#[wasm_bindgen(js_name = parseRetryAfter)]
pub fn parse_retry_after(value: &str, wall_millis: f64, date: Option<String>) -> f64 {
    let date = date.as_ref().map(String::as_bytes);
    optional_wait(tripline::http::parse_retry_after(value.as_bytes(), wall_millis as i64, date))
}

/// Gives milliseconds, or -1 if the text is not a duration.
#[wasm_bindgen(js_name = parseDuration)]
pub fn parse_duration(text: &str) -> f64 {
    tripline::settings::parse_duration(text).map_or(-1.0, Nanos::as_millis_f64)
}
