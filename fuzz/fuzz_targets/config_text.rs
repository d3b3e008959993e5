//! A config file's bytes, as YAML and as Java properties.
#![no_main]

use libfuzzer_sys::fuzz_target;
use tripline::config::{Config, Format};
use tripline_fuzz::{check_config, environment};

fuzz_target!(|bytes: &[u8]| {
    for format in [Format::Yaml, Format::Properties] {
        check_config(Config::parse(bytes, format, &environment()));
    }
});
