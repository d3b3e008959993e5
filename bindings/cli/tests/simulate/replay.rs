//! Replaying a CSV file of calls.

use serde_json::Value;

use crate::{POLICIES, assert_refused, figure, file, name, report};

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
