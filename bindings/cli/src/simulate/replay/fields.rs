//! The fields of a recorded call, and the names that CSV headings and JSON keys give them.

use super::cells::Unit;

#[derive(Clone, Copy, PartialEq)]
pub enum Field {
    Time,
    Latency,
    Status,
    Method,
    Upstream,
}

/// The names of each field, best first, in lower case and without punctuation.
const NAMES: [(Field, &str); 5] = [
    (
        Field::Time,
        "requestcreationtime timestamp datetime starttime msec time start startedat ts timeiso8601 timelocal date",
    ),
    (
        Field::Latency,
        "latency duration requesttime responsetime elapsed timetaken upstreamresponsetime targetprocessingtime \
         backendprocessingtime",
    ),
    (
        Field::Status,
        "status statuscode httpstatus httpstatuscode responsecode responsestatus elbstatuscode upstreamstatus \
         targetstatuscode code",
    ),
    (Field::Method, "method requestmethod httpmethod requestverb verb request"),
    (
        Field::Upstream,
        "upstream upstreamcluster proxyupstreamname upstreamname upstreamaddr upstreamhost targetport targetip \
         target backend authority httphost host",
    ),
];
/// nginx and AWS write these in seconds.
const IN_SECONDS: [&str; 4] =
    ["requesttime", "upstreamresponsetime", "targetprocessingtime", "backendprocessingtime"];
/// nginx reads the clock when it writes the line, which is when the call has ended.
const END_TIMES: [&str; 3] = ["msec", "timeiso8601", "timelocal"];

/// What a heading or a key says about its values.
#[derive(Clone, Copy)]
pub struct Heading {
    pub field: Field,
    /// Of several headings for one field, the one with the lowest rank is used.
    pub rank: usize,
    pub unit: Option<Unit>,
    pub is_end_time: bool,
}

impl Heading {
    /// Case and punctuation do not matter, and a unit may follow the name: `Latency (ms)`.
    pub fn of(text: &str) -> Option<Self> {
        let letters: String = text.to_lowercase().chars().filter(|c| c.is_alphanumeric()).collect();
        NAMES.iter().find_map(|&(field, names)| {
            names.split(' ').enumerate().find_map(|(rank, name)| {
                let unit = match letters.strip_prefix(name)? {
                    "" | "utc" => IN_SECONDS.contains(&name).then_some(Unit::SECONDS),
                    _ if !matches!(field, Field::Time | Field::Latency) => return None,
                    suffix => Some(Unit::named(suffix.trim_start_matches("in"))?),
                };
                Some(Self { field, rank, unit, is_end_time: END_TIMES.contains(&name) })
            })
        })
    }
}

impl Field {
    pub const REQUIRED: [Self; 3] = [Self::Time, Self::Latency, Self::Status];

    /// A few of its names, for an error.
    pub fn examples(self) -> &'static str {
        match self {
            Self::Time => "time, timestamp, start_time, msec",
            Self::Latency => "latency, duration, response_time, request_time",
            Self::Status => "status, status_code, response_code",
            Self::Method => "method",
            Self::Upstream => "upstream",
        }
    }
}

/// The text of one call's fields, from a file of any format.
#[derive(Default)]
pub struct Record<'a> {
    pub time: &'a str,
    /// The date, if it stands apart from the time of day.
    pub date: &'a str,
    pub time_unit: Option<Unit>,
    pub is_end_time: bool,
    /// `None` if the format has no latency.
    pub latency: Option<&'a str>,
    pub latency_unit: Option<Unit>,
    /// When the call ended, if the format has that as well as its start.
    pub end_time: Option<&'a str>,
    pub status: &'a str,
    /// A method, or a request line that starts with one.
    pub method: &'a str,
    /// Each name or address that the upstream goes by, best first.
    pub upstreams: Vec<&'a str>,
}
