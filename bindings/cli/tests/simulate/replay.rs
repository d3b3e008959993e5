//! Replaying recorded calls. tests/e2e/simulator has the logs of real servers.

use serde_json::Value;

use crate::{POLICIES, assert_refused, figure, file, name, report, simulate};

const CLEAN: &str = "time,latency,status\n0,12.5,200\n0.5,1250,503\n2,40,200\n";

#[track_caller]
fn runs(csv: impl AsRef<[u8]>) -> Value {
    report(&[POLICIES, "--policy", "retries", "--replay", name(&file(csv))])["runs"].take()
}

#[test]
fn a_call_is_answered_as_recorded_and_a_retry_as_the_next_call_was() {
    let runs = runs(CLEAN);
    assert_eq!([figure(&runs, "0/overall/succeeded"), figure(&runs, "1/overall/succeeded")], [2.0, 3.0]);
    assert!((figure(&runs, "0/overall/latencyMs/p50") - 12.5).abs() < 0.02);
    assert!((figure(&runs, "0/overall/failureLatencyMs/p50") - 1_250.0).abs() < 2.0);
    assert!((1_290.0..=1_491.0).contains(&figure(&runs, "1/overall/latencyMs/p99")));
}

#[test]
fn the_incident_is_where_the_calls_fail() {
    let row =
        |second| format!("{second},10,{}\n", if (20..35).contains(&second) { "timeout" } else { "200" });
    let csv = file("time,latency,status\n".to_owned() + &(0..60).map(row).collect::<String>());
    let report = report(&[POLICIES, "--policy", "standard", "--replay", name(&csv)]);
    assert_eq!([figure(&report, "incident/startMs"), figure(&report, "incident/endMs")], [20e3, 35e3]);
    assert!(figure(&report, "runs/1/timeToOpenMs") < 10e3);
}

#[test]
fn the_same_calls_read_the_same_however_they_are_saved() {
    let expected = runs(CLEAN);
    for csv in [
        "\u{feff}Calls, March;;\r\n;;\r\nTime;Latency (ms);Status\r\n0;12,5;200\r\n;;\r\n\r\n0,5;1.250;503\r\n2;40;200,0\r\n",
        "sep=,\ntime,latency,status\n0,12.5,200\n0.5,\"1,250.0\",503\n# the end is near\n2,40 ms,200 OK",
        "time,latency,status\n0,\"12,5\",200\n\"0,5\",1 250,503\n2,40,200\n",
        "status\tpath\tduration_s\ttime_ms\n200\t/a\t0.04\t2000\n503\t/a\t1.25\t500\n200\t/a\t0.0125\t0\n",
        "timestamp,elapsed,responseCode\n1700000000500,1250,503\n1700000000000,12.5,200\n1700000002000,40,200\n",
        "time,latency,status\n2025-03-14T09:00:00Z,12.5,200\n2025-03-14T10:00:00.5+01:00,1250,503\n2025-03-14 09:00:02,40,200\n",
        "date;time;latency;status\n01.02.2025;23:59:59;12,5;200\n01.02.2025;23:59:59,5;1250;503\n02.02.2025;00:00:01;40;200\n",
        "time,latency,status\n11:59:59 PM,12.5,200\n11:59:59.5 PM,1250,503\n12:00:01 AM,40,200\n",
    ] {
        assert!(runs(csv) == expected, "{csv}");
    }
    let utf16: Vec<u8> = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert!(runs(utf16) == expected);
    assert!(runs([b"Z\xfcrich\n", CLEAN.as_bytes()].concat()) == expected);
}

#[test]
fn a_file_that_cannot_be_read_for_sure_is_refused_with_the_cause() {
    for (csv, cause) in [
        ("", "found no header"),
        ("0,12,200\n", "found no header"),
        ("[\n  { \"time\": 0 }\n]", "one JSON array"),
        ("time,status\n0,200\n", "lacks a column named one of latency"),
        ("time,latency,status\n", "no calls below the header"),
        ("time;latency;status\n0;12;200\n1;1.250;200\n", "line 3: the latency \"1.250\": it is ambiguous"),
        ("time;latency;status\n0;12,5;200\n1;3.5;200\n", "line 3: the latency \"3.5\": other numbers"),
        ("time,latency,status\n0,12,5,200\n", "line 2: it has more cells than the header"),
        ("time,latency,status\n01/02/2025 10:00:00,5,200\n", "the day or the month may come first"),
        ("time,latency,status\n0,5,200\n#N/A,5,200\n", "line 3: the time \"#N/A\""),
        ("time,latency,status\n45730.39318,5,200\n45730.39319,5,200\n", "seconds or a spreadsheet's days"),
        ("time,latency,status\n0.39318,5,200\n0.39319,5,200\n", "seconds or a spreadsheet's days"),
        ("time,latency,status\n0,-5,200\n", "line 2: the latency \"-5\""),
        ("time,latency,status\n0,5,\n", "line 2: the status \"\""),
        ("time,latency,status\n1.7E+12,5,200\n1.7E+12,5,200\n", "every call has the same time"),
        ("time,latency,status\n0,5,200\n1700000000,5,200\n", "limit of 366 days"),
    ] {
        assert_refused(&[POLICIES, "--replay", name(&file(csv))], cause);
    }
}

/// The report on a file, through a policy that retries.
#[track_caller]
fn replayed(text: &str, options: &[&str]) -> Value {
    report(&[&[POLICIES, "--policy", "retries", "--replay", name(&file(text))], options].concat())
}

fn rows(count: u32, row: impl Fn(u32) -> String) -> String {
    (0..count).map(|index| row(index) + "\n").collect()
}

#[test]
fn the_same_calls_read_the_same_in_every_format() {
    let expected = runs(CLEAN);
    let calls = [
        ("00.000000", "00.012500", 0.0125, 200),
        ("00.500000", "01.750000", 1.25, 503),
        ("02.000000", "02.040000", 0.04, 200),
    ];
    type Format = fn(String, String, f64, u16) -> String;
    let formats: [Format; 5] = [
        |start, end, seconds, status| {
            // The load balancer logs -1 for a target that never answered.
            let seconds = if status == 200 { seconds } else { -1.0 };
            format!(
                "h2 {end} app/shop/1 192.0.2.1:9 10.0.0.1:80 0.000 {seconds} 0.000 {status} - 5 5 \"GET https://shop:443/ HTTP/2.0\" \
                 \"curl\" - - arn:aws:elasticloadbalancing:eu:1:targetgroup/web/1 \"Root=1\" \"shop\" \"-\" 0 {start} \"forward\""
            )
        },
        |start, _, seconds, status| {
            format!(
                "{start} shop 192.0.2.1:9 10.0.0.1:80 0 {seconds} 0 {status} {status} 0 5 \"GET / HTTP/1.1\""
            )
        },
        |start, _, seconds, status| {
            format!(r#"{{"@timestamp":"{start}","latency_s":{seconds},"http":{{"status":{status}}}}}"#)
        },
        |_, end, seconds, status| {
            format!(
                r#"{{"level":"info","ts":"{end}","logger":"http.log.access","duration":{seconds},"status":{status}}}"#
            )
        },
        |_, end, seconds, status| {
            format!(
                r#"{{"time_iso8601":"{end}","upstream_response_time":"0.01, {}","upstream_status":"502, {status}"}}"#,
                seconds - 0.01
            )
        },
    ];
    for format in formats {
        let time = |seconds| format!("2025-03-14T09:00:{seconds}Z");
        let log = calls
            .map(|(start, end, seconds, status)| format(time(start), time(end), seconds, status))
            .join("\n");
        assert!(runs(&log) == expected, "{log}");
    }
}

#[test]
fn a_post_is_not_retried() {
    let attempts = ["GET", "put", "POST", "PROPPATCH"].map(|method| {
        let csv = "time_ms,latency,status,method\n".to_owned() + &rows(10, |n| format!("{n},5,503,{method}"));
        figure(&replayed(&csv, &[]), "runs/1/overall/attempts")
    });
    assert_eq!(attempts, [30.0, 30.0, 10.0, 10.0]);
}

#[test]
fn one_upstream_can_be_picked() {
    let hosts = ["10.0.0.1:80", "10.0.0.10:80", "outbound|80||stock.shop"];
    let csv = "time_ms,latency,status,upstream\n".to_owned()
        + &rows(9, |n| format!("{n},5,200,{}", hosts[n as usize % 3]));
    for upstream in ["10.0.0.1", "10.0.0.10:80", "stock.shop"] {
        assert_eq!(figure(&replayed(&csv, &["--upstream", upstream]), "runs/0/overall/calls"), 3.0);
    }
    assert!(replayed(&csv, &[])["notes"].to_string().contains("--upstream picks one"));
    assert_refused(
        &[POLICIES, "--replay", name(&file(csv)), "--upstream", "x"],
        "names 10.0.0.10:80, 10.0.0.1:80",
    );
}

#[test]
fn times_in_whole_seconds_are_spread() {
    let csv = "time,latency,status\n".to_owned() + &rows(1_000, |n| format!("09:00:{:02},50,200", n / 100));
    let config = file("policies.it.bulkhead.maxConcurrentCalls: 6");
    let report = report(&[name(&config), "--replay", name(&file(csv))]);
    assert_eq!(figure(&report, "runs/1/overall/refused"), 0.0);
    assert!(report["notes"].to_string().contains("whole seconds"));
}

#[test]
fn a_quote_that_is_never_closed_hides_no_call_and_a_cell_may_hold_a_line_break() {
    let agent = |n| match n {
        20 => "\"Browser (cut",
        30 => "\"two\nlines\"",
        _ => "curl",
    };
    let csv = "time_ms,latency,status,agent\n".to_owned() + &rows(100, |n| format!("{n},5,200,{}", agent(n)));
    let report = replayed(&csv, &[]);
    assert_eq!(figure(&report, "runs/0/overall/calls"), 100.0);
    assert_eq!(report["warnings"].to_string(), "[]");
}

#[test]
fn each_line_that_is_left_out_is_counted_and_placed() {
    let odd = "10,-,200\n11,-1,504\n12,soon,200\n13,5";
    let csv = file("time_ms,latency,status\r\n".to_owned() + &rows(10, |n| format!("{n},5,200\r")) + odd);
    let output = simulate(&[POLICIES, "--policy", "retries", "--replay", name(&csv)]);
    let warnings = String::from_utf8_lossy(&output.stderr);
    assert!(
        warnings.contains("2 lines (lines 14, 15) that could not be read; line 14: the latency \"soon\""),
        "{warnings}"
    );
    assert!(warnings.contains("1 line (line 12) whose call reached no upstream"), "{warnings}");
    assert!(String::from_utf8_lossy(&output.stdout).contains("11 calls"));
}

#[test]
fn a_line_past_the_limit_is_refused() {
    assert_refused(
        &[POLICIES, "--replay", name(&file("x".repeat(2 << 20)))],
        "line 1 is past the limit of 1 MiB",
    );
}

#[test]
fn a_line_that_is_cut_anywhere_is_read_or_counted() {
    for line in [
        r#"::1 - é [14/Mar/2025:09:00:00 +0000] "GET /é HTTP/1.1" 200 5 "-" "é" rt=0.012 ua="[::1]:80""#,
        r#"[2025-03-14T09:00:00.000Z] "GET /é HTTP/1.1" 200 - 0 5 12 11 "-" "é" "id" "shop" "10.0.0.1:80""#,
        r#"h2 2025-03-14T09:00:00.1Z a b:1 c:1 0 0.012 0 200 200 0 5 "GET / HTTP/2.0" "é" - - g "-" "-" "-" 0 2025-03-14T09:00:00Z"#,
        r#"{"time":"2025-03-14T09:00:00Z","latency":12,"status":200,"path":"é"}"#,
    ] {
        let cuts: Vec<_> = line.char_indices().skip(1).map(|(end, _)| &line[..end]).collect();
        let report = replayed(&(rows(200, |_| line.to_owned()) + &cuts.join("\n")), &[]);
        let warnings = report["warnings"].as_array().unwrap().iter().map(|warning| warning.as_str().unwrap());
        let counts = warnings.filter_map(|warning| warning.strip_prefix("skipped ")?.split(' ').next());
        let skipped: f64 = counts.map(|count| count.parse::<f64>().unwrap()).sum();
        assert_eq!(figure(&report, "runs/0/overall/calls") + skipped, 200.0 + cuts.len() as f64, "{line}");
    }
}

#[test]
fn an_unknown_method_is_not_retried_and_gets_a_warning() {
    let csv = file("time,latency,status,method\n0,5,503,GET.\n1,5,200,get\n");
    let report = report(&["--policy", "standard", "--replay", name(&csv)]);
    assert_eq!(figure(&report, "runs/1/overall/attempts"), 2.0);
    assert!(report["warnings"][0].as_str().unwrap().contains("unknown method of 1 line (line 2)"));
}
