//! Settings of the fixed response that a proxy serves when a call fails.

use super::schema::Allowed::{self, HeaderValue, Headers, Text, Whole};
use super::schema::{Rules, part};

part! {
    /// The response that a proxy or server gives in place of a refusal, a timeout or a failure.
    Fallback {
        /// Its status.
        "status" status: u32 = 200, Whole(200, 599), u32;
        /// Its body.
        "body" body: String = String::new(), Text, String;
        /// Its `Content-Type`, unless `headers` has one.
        "contentType" content_type: String = "text/plain; charset=utf-8".to_owned(), HeaderValue, String;
        /// Its other headers, except `Content-Length` and `Transfer-Encoding`.
        "headers" headers: Vec<(String, String)> = Vec::new(), Headers, [(String, String)];
    }
}

impl Rules for Fallback {}
