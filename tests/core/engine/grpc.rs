//! gRPC's statuses, in HTTP's terms.

use tripline::http::{is_grpc, status_of_grpc_header};

use crate::test;

#[test]
fn grpc_is_known_by_its_content_type_and_grpc_web_is_not_it() {
    for content_type in ["application/grpc", "application/grpc+proto", "application/grpc;charset=utf-8"] {
        assert!(is_grpc(content_type.as_bytes()), "{content_type}");
    }
    for content_type in ["application/grpc-web", "application/grpc-web+proto", "application/json", ""] {
        assert!(!is_grpc(content_type.as_bytes()), "{content_type}");
    }
}

#[test]
fn each_status_is_judged_as_google_rpc_code_maps_it() {
    let expected = [200, 499, 500, 400, 504, 404, 409, 403, 429, 400, 409, 400, 404, 500, 503, 500, 401];
    for (code, status) in expected.into_iter().enumerate() {
        assert_eq!(status_of_grpc_header(Some(code.to_string().as_bytes())), status, "{code}");
    }
}

#[test]
fn a_status_that_is_missing_or_garbled_is_the_upstreams_fault() {
    for value in [None, Some(&b""[..]), Some(b"OK"), Some(b"17"), Some(b"\xff")] {
        assert_eq!(status_of_grpc_header(value), 500, "{value:?}");
    }
}
