//! The facts of an attempt, as JavaScript reports them.

use js_sys::Date;
use tripline::clients::{ErrorFacts, SeenRequest, Thrown};
use tripline::http::{Hints, Resend};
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

/// [`ErrorFacts`] that own their text.
#[derive(Default)]
pub(crate) struct ReportedError {
    name: String,
    classes: String,
    fields: String,
    code: String,
    message: String,
}

impl ReportedError {
    fn facts(&self) -> ErrorFacts<'_> {
        let Self { name, classes, fields, code, message } = self;
        ErrorFacts { name, classes, fields, code, message }
    }
}

/// An outcome that owns its text, between its report and the `finish` or `record` that takes it.
#[derive(Default)]
pub(crate) struct Report {
    outcome: Outcome<'static>,
    error_name: String,
    error_classes: String,
    /// The least safe of the requests that the attempt may have sent.
    request: Option<ReportedRequest>,
}

struct ReportedRequest {
    resend: Resend,
    method: Option<String>,
    idempotency_key: Vec<u8>,
}

impl Report {
    pub fn outcome(&self) -> Outcome<'_> {
        let mut outcome =
            Outcome { error_name: &self.error_name, error_classes: &self.error_classes, ..self.outcome };
        if let Some(request) = &self.request {
            outcome.method = request.method.as_deref();
            outcome.idempotency_key = &request.idempotency_key;
            outcome.body_is_spent = request.resend == Resend::Never;
        }
        outcome
    }
}

fn start(report: Report) {
    with_engine(|engine| engine.report = Some(report));
}

pub(crate) fn take_report() -> Report {
    with_engine(|engine| engine.report.take().unwrap_or_default())
}

fn amend(change: impl FnOnce(&mut Report)) {
    with_engine(|engine| change(engine.report.get_or_insert_default()));
}

/// The engine is not borrowed meanwhile, since reading a header runs the user's code.
fn read_hints(policy: u32, status: Option<u16>, headers: Option<HeaderSource>) -> Option<Hints> {
    let (status, headers) = status.zip(headers)?;
    let settings = with_decider(policy, |policy| policy.settings().clone())?;
    let read = || Hints::read(&settings, status, |name| headers.get(name), Date::now() as i64);
    settings.wants_hints(status).then(read)
}

/// Starts a report: with a response, or with a plain value if `status` is 0.
#[wasm_bindgen(js_name = reportResponse)]
pub fn report_response(policy: u32, status: u16, headers: Option<HeaderSource>) {
    let status = (status > 0).then_some(status);
    let hints = read_hints(policy, status, headers).unwrap_or_default();
    start(Report { outcome: Outcome { status, hints, ..Outcome::success() }, ..Report::default() });
}

/// Notes the facts of an error for [`report_error`]: first the one that was thrown, and then each cause.
#[wasm_bindgen(js_name = noteError)]
pub fn note_error(name: String, classes: String, fields: String, code: String, message: String) {
    with_engine(|engine| engine.errors.push(ReportedError { name, classes, fields, code, message }));
}

/// Starts a report with the errors that were noted.
#[wasm_bindgen(js_name = reportError)]
pub fn report_error(
    policy: u32,
    status: u16,
    headers: Option<HeaderSource>,
    may_have_sent: bool,
    is_from_client: bool,
) {
    let status = (status > 0).then_some(status);
    let (mut outcome, error) = with_engine(|engine| {
        let chain: Vec<_> = engine.errors.iter().map(ReportedError::facts).collect();
        let outcome = Thrown { chain: &chain, status, may_have_sent, is_from_client }.outcome();
        (outcome, engine.errors.drain(..).next().unwrap_or_default())
    });
    outcome.hints = read_hints(policy, outcome.status, headers).unwrap_or(outcome.hints);
    start(Report { outcome, error_name: error.name, error_classes: error.classes, request: None });
}

/// Adds to the report a request that the work may have sent.
#[wasm_bindgen(js_name = reportRequest)]
pub fn report_request(
    policy: u32,
    method: &str,
    idempotency_key: &str,
    user_agent: &str,
    has_streamed_body: bool,
) {
    let request = SeenRequest { method, idempotency_key, user_agent, has_streamed_body }.request();
    let Some(resend) = with_decider(policy, |policy| policy.settings().resend(&request)) else { return };
    amend(|report| {
        if report.request.as_ref().is_none_or(|earlier| resend < earlier.resend) {
            let method = request.method.map(str::to_owned);
            report.request =
                Some(ReportedRequest { resend, method, idempotency_key: request.idempotency_key.into() });
        }
    });
}

/// Adds to the report that an earlier request of the attempt was answered.
#[wasm_bindgen(js_name = reportEarlierAnswer)]
pub fn report_earlier_answer() {
    amend(|report| report.outcome.follows_answer = true);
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
