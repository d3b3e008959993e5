//! Calls that arrive at a steady rate, and an upstream with workers and a queue, on a clock that jumps.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use serde_json::Value as Json;
use tripline::host::{Call, CallOptions, Ending, Step};
use tripline::{ErrorCode, Nanos, Outcome};

use crate::host::{Host, OK, ms};

#[derive(Clone, Copy, Debug)]
pub struct Conditions {
    /// Calls a second, and how many arrive together.
    pub rate: f64,
    pub batch: u32,
    /// The mean time of the work in milliseconds, and by what share of itself it may be longer or shorter.
    pub latency: f64,
    pub spread: f64,
    pub workers: usize,
    /// The shares of attempts that get a 503, and that are never answered.
    pub errors: f64,
    pub hangs: f64,
}

impl Conditions {
    pub const HEALTHY: Self = Self {
        rate: 50.0,
        batch: 1,
        latency: 50.0,
        spread: 0.3,
        workers: usize::MAX,
        errors: 0.0,
        hangs: 0.0,
    };
}

/// What became of one call.
#[derive(Debug)]
pub struct Record {
    call: Call,
    pub began: Nanos,
    pub starts: Vec<Nanos>,
    pub aborted: Vec<u32>,
    pub end: Option<(Nanos, Ending)>,
}

impl Record {
    pub fn is_served(&self) -> bool {
        matches!(self.end, Some((_, Ending::Served)))
    }

    pub fn code(&self) -> Option<ErrorCode> {
        if let Some((_, Ending::Failed(failure))) = self.end { Some(failure.code) } else { None }
    }

    pub fn is_refused(&self) -> bool {
        self.starts.is_empty()
    }

    pub fn duration(&self) -> Nanos {
        self.end.unwrap().0 - self.began
    }

    /// How long it waited for its first attempt or its refusal.
    pub fn held_for(&self) -> Nanos {
        self.starts.first().map_or_else(|| self.duration(), |start| *start - self.began)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Happening {
    Answer { attempt: u32, is_good: bool },
    Wake,
}

pub struct World {
    pub host: Host,
    pub options: CallOptions,
    pub calls: Vec<Record>,
    conditions: Conditions,
    agenda: BinaryHeap<Reverse<(Nanos, usize, Happening)>>,
    /// When each busy worker is free.
    busy: BinaryHeap<Reverse<Nanos>>,
    random: u64,
}

impl World {
    pub fn new(settings: Json, options: CallOptions) -> Self {
        let mut host = Host::new(settings);
        host.at(1_000);
        Self {
            host,
            options,
            calls: Vec::new(),
            conditions: Conditions::HEALTHY,
            agenda: BinaryHeap::new(),
            busy: BinaryHeap::new(),
            random: 1,
        }
    }

    /// Lets calls arrive for so many seconds, and gives their places in [`calls`](Self::calls).
    pub fn play(&mut self, seconds: f64, conditions: Conditions) -> std::ops::Range<usize> {
        self.conditions = conditions;
        let first = self.calls.len();
        let end = self.host.now + Nanos::from_millis_f64(1_000.0 * seconds);
        let gap = Nanos::from_millis_f64(1_000.0 * f64::from(conditions.batch) / conditions.rate);
        while self.host.now < end {
            (0..conditions.batch).for_each(|_| self.begin());
            self.run_until(end.min(self.host.now + gap));
        }
        first..self.calls.len()
    }

    /// Lets every call end.
    pub fn settle(&mut self) {
        while self.calls.iter().any(|record| record.end.is_none()) {
            self.run_until(self.host.now + ms(1_000));
        }
    }

    /// The share of these calls that pass `test`.
    pub fn share(&self, calls: &std::ops::Range<usize>, test: impl Fn(&Record) -> bool) -> f64 {
        self.calls[calls.clone()].iter().filter(|record| test(record)).count() as f64 / calls.len() as f64
    }

    /// The attempts for each of these calls.
    pub fn load(&self, calls: &std::ops::Range<usize>) -> f64 {
        self.calls[calls.clone()].iter().map(|record| record.starts.len()).sum::<usize>() as f64
            / calls.len() as f64
    }

    fn begin(&mut self) {
        let (call, step) = self.host.begin_with(self.options);
        self.calls.push(Record {
            call,
            began: self.host.now,
            starts: Vec::new(),
            aborted: Vec::new(),
            end: None,
        });
        self.obey(self.calls.len() - 1, step);
    }

    fn run_until(&mut self, end: Nanos) {
        while let Some(&Reverse((time, index, happening))) = self.agenda.peek()
            && time <= end
        {
            self.agenda.pop();
            self.host.now = self.host.now.max(time);
            let Record { call, aborted, end, .. } = &mut self.calls[index];
            let step = match happening {
                _ if end.is_some() => continue,
                Happening::Wake if call.wake_at() == time => self.host.poll(call),
                Happening::Answer { attempt, is_good } if !aborted.contains(&attempt) => {
                    let outcome = if is_good { OK } else { Outcome::response(503) };
                    call.finish(&mut self.host.policy, attempt, &outcome, time)
                }
                _ => continue,
            };
            self.obey(index, step);
        }
        self.host.now = end;
    }

    fn obey(&mut self, index: usize, step: Step) {
        match step {
            Step::End(ending) => return self.calls[index].end = Some((self.host.now, ending)),
            Step::Start(attempt) => self.send(index, attempt.number),
            Step::TimedOut { attempt, slot, .. } => {
                slot.into_iter().for_each(|slot| self.host.policy.release(slot));
                self.calls[index].aborted.push(attempt);
            }
            _ => {}
        }
        self.agenda.push(Reverse((self.calls[index].call.wake_at(), index, Happening::Wake)));
    }

    fn send(&mut self, index: usize, attempt: u32) {
        let now = self.host.now;
        let Conditions { latency, spread, workers, errors, hangs, .. } = self.conditions;
        self.calls[index].starts.push(now);
        if self.fraction() < hangs {
            return;
        }
        if self.fraction() < errors {
            return self.agenda.push(Reverse((
                now + ms(5),
                index,
                Happening::Answer { attempt, is_good: false },
            )));
        }
        let mut starts_at = now;
        while let Some(&Reverse(free_at)) = self.busy.peek()
            && (free_at <= now || self.busy.len() >= workers)
        {
            self.busy.pop();
            starts_at = starts_at.max(free_at);
        }
        let done_at =
            starts_at + Nanos::from_millis_f64(latency * (1.0 + spread * (2.0 * self.fraction() - 1.0)));
        self.busy.push(Reverse(done_at));
        self.agenda.push(Reverse((done_at, index, Happening::Answer { attempt, is_good: true })));
    }

    fn fraction(&mut self) -> f64 {
        self.random =
            self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.random >> 11) as f64 / (1u64 << 53) as f64
    }
}
