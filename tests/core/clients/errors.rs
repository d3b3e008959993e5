//! How the table is read. tests/e2e/clients checks its entries against the libraries.

use proptest::prelude::*;
use serde_json::json;
use tripline::clients::{ErrorFacts, SeenRequest, Thrown};
use tripline::http::Resend;
use tripline::{Kind, Outcome, Settings};

use crate::{IGNORED, RETRIED_FAILURE, SUCCESS, THROTTLED, effect, effect_under};

fn coded(code: &str) -> ErrorFacts<'_> {
    ErrorFacts { name: "Error", code, ..ErrorFacts::default() }
}

fn named<'a>(name: &'a str, message: &'a str) -> ErrorFacts<'a> {
    ErrorFacts { name, message, ..ErrorFacts::default() }
}

fn outcome(chain: &[ErrorFacts], status: Option<u16>) -> Outcome<'static> {
    Thrown { chain, status, ..Thrown::default() }.outcome()
}

#[test]
fn a_failure_to_connect_never_left_unless_a_request_came_before() {
    let no_route = ErrorFacts { message: "connect EHOSTUNREACH 192.0.2.1:80", ..coded("EHOSTUNREACH") };
    for error in [coded("ECONNREFUSED"), coded("ENOTFOUND"), coded("EAI_AGAIN"), no_route] {
        assert_eq!(outcome(&[error], None).kind, Kind::Unsent, "{error:?}");
        let redirected = Thrown { chain: &[error], may_have_sent: true, ..Thrown::default() };
        assert_eq!(redirected.outcome().kind, Kind::Transport, "{error:?}");
        assert_eq!(outcome(&[error], Some(302)).kind, Kind::Transport, "{error:?}");
    }
}

#[test]
fn only_a_timeout_that_the_caller_set_cuts_an_attempt_short() {
    let facts = |message| {
        let timeout = outcome(&[ErrorFacts { message, ..coded("ETIMEDOUT") }], None);
        (timeout.kind, timeout.cut_short, timeout.unexecuted)
    };
    assert_eq!(facts("timeout of 5ms exceeded"), (Kind::Timeout, true, false));
    assert_eq!(facts("read ETIMEDOUT"), (Kind::Timeout, false, false));
    assert_eq!(facts("connect ETIMEDOUT 192.0.2.1:80"), (Kind::Timeout, false, true));
}

#[test]
fn an_error_with_a_bad_status_was_answered_whatever_its_code() {
    assert_eq!(outcome(&[coded("ECONNREFUSED")], Some(503)).status, Some(503));
    assert_eq!(effect(outcome(&[coded("ERR_BAD_REQUEST")], Some(404))), SUCCESS);
}

#[test]
fn an_exit_code_or_a_body_that_failed_is_no_success() {
    for (status, code) in [(1, ""), (200, "ERR_BAD_RESPONSE"), (200, "ECONNRESET")] {
        assert_eq!(effect(outcome(&[coded(code)], Some(status))), RETRIED_FAILURE, "{status} {code}");
    }
    assert_eq!(effect(outcome(&[coded("")], Some(200))), SUCCESS);
}

#[test]
fn a_type_error_is_a_bug_unless_it_is_a_network_error_of_some_runtime() {
    let bug = [named("TypeError", "Cannot read properties of undefined")];
    assert_eq!(outcome(&bug, None).kind, Kind::Bug);
    assert_eq!(Thrown { chain: &bug, is_from_client: true, ..Thrown::default() }.outcome().kind, Kind::Error);
    for message in ["fetch failed", "Failed to fetch", "Load failed", "NetworkError when attempting to fetch"]
    {
        assert_eq!(outcome(&[named("TypeError", message)], None).kind, Kind::Transport, "{message}");
    }
}

#[test]
fn a_clients_rules_apply_only_to_its_own_errors() {
    let throttling = named("ThrottlingException", "");
    assert_eq!(effect(outcome(&[throttling], Some(400))), SUCCESS);
    assert_eq!(
        effect(outcome(&[ErrorFacts { fields: "$fault $metadata", ..throttling }], Some(400))),
        THROTTLED
    );
    assert_eq!(effect(outcome(&[coded("5"), coded("23505")], None)), RETRIED_FAILURE);
}

#[test]
fn an_exception_list_matches_a_subclass() {
    let sold_out = Outcome { error_classes: "SoldOut ShopError", ..Outcome::error("SoldOut") };
    assert!(!effect_under(json!({ "ignoreExceptions": ["com.example.ShopError"] }), sold_out).is_retried);
    assert!(effect_under(json!({ "ignoreExceptions": ["Shop"] }), sold_out).is_retried);
}

#[test]
fn running_out_of_file_descriptors_is_not_the_upstreams_fault() {
    assert_eq!(effect(outcome(&[coded("EMFILE")], None)), IGNORED);
}

#[test]
fn a_key_that_an_sdk_draws_anew_is_no_key() {
    let settings = Settings::new().retry(tripline::settings::Retry::new());
    let resend = |idempotency_key| {
        let seen = SeenRequest { method: "POST", idempotency_key, user_agent: "", has_streamed_body: false };
        settings.resend(&seen.request())
    };
    assert_eq!([resend("order-7"), resend("stripe-node-retry-7")], [Resend::Always, Resend::IfUnsent]);
}

proptest! {
    #[test]
    fn an_error_of_no_known_kind_is_a_failure_that_is_retried(name in "[a-z]{0,9}", message in "[é|0-9 ]{0,9}") {
        prop_assert_eq!(effect(outcome(&[named(&name, &message)], None)), RETRIED_FAILURE);
    }
}
