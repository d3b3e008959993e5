//! The command's log readers and scenario files. What they accept is played through a policy.
//!
//! The command is a program and not a library, so its modules are compiled in here, with files held in memory.
#![no_main]
#![allow(dead_code, reason = "the command uses more of its modules than this target does")]

use std::path::Path;
use std::sync::LazyLock;

use libfuzzer_sys::fuzz_target;
use simulate::agenda::World;
use simulate::model::Model;
use simulate::protection::Plan;
use simulate::recorder::Recorder;
use simulate::replay::Recording;
use simulate::scenario::Scenario;
use tripline::{Nanos, ValidSettings};
use tripline_fuzz::{assert_one_line, samples};

#[path = "../../bindings/cli/src/progress.rs"]
mod progress;

#[path = "../../bindings/cli/src/simulate"]
mod simulate {
    pub mod agenda;
    pub mod figures;
    pub mod host;
    pub mod model;
    pub mod protection;
    pub mod recorder;
    pub mod replay;
    pub mod scenario;
    pub mod tables;
}

mod system {
    use std::cell::RefCell;
    use std::io::{Cursor, Result};
    use std::path::Path;

    thread_local! {
        /// What every file holds.
        pub static CONTENTS: RefCell<Vec<u8>> = RefCell::default();
    }

    pub type File = Cursor<Vec<u8>>;

    pub fn read_config(_: &Path) -> Result<Vec<u8>> {
        Ok(CONTENTS.with_borrow(Vec::clone))
    }

    pub fn open(path: &Path) -> Result<File> {
        read_config(path).map(Cursor::new)
    }

    pub fn file_size(_: &Path) -> Result<Option<u64>> {
        Ok(Some(CONTENTS.with_borrow(Vec::len) as u64))
    }

    pub fn errors_go_to_terminal() -> bool {
        false
    }

    pub fn print_error(_: &str) {}
}

const MAX_CALLS: u64 = 50;

static SETTINGS: LazyLock<Vec<ValidSettings>> = LazyLock::new(|| samples("instance"));

fn play(world: impl World, settings: &ValidSettings, mut recorder: Recorder, scenario: Option<&Scenario>) {
    let targets = vec![settings.clone(); scenario.map_or(0, |scenario| scenario.targets.len())];
    let plan = Plan { name: None, settings: settings.clone(), targets };
    simulate::host::play(world, &plan, 1, &mut recorder, &mut |_| {});
    let run = recorder.into_run(None, scenario);
    assert!(run.timeline.iter().all(|point| point.succeeded.is_finite() && point.attempts.is_finite()));
}

fuzz_target!(|bytes: &[u8]| {
    system::CONTENTS.set(bytes.to_vec());
    let settings = &SETTINGS[bytes.len() % SETTINGS.len()];
    match Recording::read(Path::new("log"), bytes.ends_with(b" ").then_some("shop")) {
        Ok(log) => {
            log.notes.iter().chain(&log.warnings).for_each(|line| assert_one_line(line));
            play(log.replay(), settings, Recorder::new(log.duration(), log.gap(), log.incident(), 0), None);
        }
        Err(error) => assert_one_line(&format!("{error:#}")),
    }
    match Scenario::find("file") {
        Ok(mut it) => {
            it.set_duration(it.duration.min(it.gap().times(MAX_CALLS)).max(Nanos(1_000)));
            let recorder = Recorder::new(it.duration, it.gap(), it.incident(), it.targets.len());
            play(Model::new(&it, 1), settings, recorder, Some(&it));
        }
        Err(error) => assert_one_line(&format!("{error:#}")),
    }
});
