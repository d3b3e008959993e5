//! A bulkhead's limit that keeps the upstream's queue short.
//!
//! As in [`concurrency`](crate::parts::concurrency), the limit is the pace of answers times the time that an answer
//! may take (Little's law). There that time comes from the deadline. Here it is a multiple of the unloaded latency,
//! so the limit nearly doubles in each round trip while nothing queues, and settles a little above the capacity.
//!
//! The unloaded latency cannot be seen under load. To measure it, the limit is halved for as long as that shortens
//! latency, and only while calls are being held back anyway.

use crate::base::time::Nanos;
use crate::settings::Adaptive;

/// An answer may take this many times the unloaded latency.
const TOLERANCE: f32 = 1.7;
/// Past this many times the unloaded latency, something has changed. Past the next, there is a long queue.
const CHANGED: f32 = 1.4;
const OVERLOADED: f32 = 2.5;
/// A latency that is below this share of the last one has fallen. A smaller fall is taken for noise.
const FALL: f32 = 0.75;
/// Differences below this are the clock's and the scheduler's.
const SHORTEST: Nanos = Nanos(100_000);
/// Between these sizes, a round that may cut the limit grows until the standard error of its latency is this share.
const MIN_SAMPLES: u32 = 12;
const MAX_SAMPLES: u32 = 150;
const PRECISION: f32 = 0.09;
/// For how many rounds with a queue a measured latency is trusted, and one that leapt. An assumed one is not.
const TRUST: u8 = 100;
const LITTLE_TRUST: u8 = 3;

#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct AdaptiveLimit {
    limit: Option<u32>,
    stage: Stage,
    /// Latencies are in nanoseconds.
    unloaded: f32,
    last_latency: f32,
    /// The answers a nanosecond, over the last few rounds.
    pace: f32,
    trust: u8,
    answered_at: Nanos,
    round: Round,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
enum Stage {
    /// No call is held back, so the latency is assumed to be the upstream's own.
    #[default]
    Roomy,
    /// The upstream has become slower, and the limit grows to match. Its latency is assumed to be its own for so
    /// many more rounds, because the round in which it changed is no basis for comparing.
    CatchingUp(u8),
    /// The bulkhead is full.
    Full,
    /// The limit was halved, to see whether latency falls.
    Measuring { is_first_round: bool },
}

/// The attempts that have ended under one limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
struct Round {
    began_at: Nanos,
    /// An attempt that started before the limit last changed says nothing about it, and is no sample.
    changed_at: Nanos,
    ended: u32,
    samples: u32,
    /// The running mean of the logarithms of the latencies, which a few stragglers barely move.
    mean_log: f32,
    squared_deviations: f32,
    most_in_use: u32,
}

impl Round {
    fn add(&mut self, attempt: &Observation) {
        self.most_in_use = self.most_in_use.max(attempt.in_use);
        self.ended = self.ended.saturating_add(1);
        if attempt.started >= self.changed_at {
            let log = (attempt.latency.max(SHORTEST).0 as f32).ln();
            let deviation = log - self.mean_log;
            self.samples = self.samples.saturating_add(1);
            self.mean_log += deviation / self.samples as f32;
            self.squared_deviations += deviation * (log - self.mean_log);
        }
    }

    /// Quick answers come first, so a round waits for as many as were in flight at once.
    fn is_complete(&self, limit: u32, stage: Stage) -> bool {
        let is_precise = self.squared_deviations.sqrt() <= PRECISION * self.samples as f32;
        let may_cut = matches!(stage, Stage::Full | Stage::Measuring { .. });
        self.samples >= MIN_SAMPLES.max(self.most_in_use.min(limit))
            && (!may_cut || is_precise || self.samples >= MAX_SAMPLES)
    }
}

/// An attempt that was answered, or that timed out.
#[derive(Clone, Copy, Debug)]
pub(super) struct Observation {
    pub started: Nanos,
    pub latency: Nanos,
    pub is_answered: bool,
    /// The slots that were in use as it ended.
    pub in_use: u32,
}

impl AdaptiveLimit {
    #[inline]
    pub fn current(&self, range: &Adaptive, initial: u32) -> u32 {
        self.limit.unwrap_or(initial).max(range.min_limit).min(range.max_limit)
    }

    /// Takes an attempt that ends at `now`, under the limit `limit`.
    pub(super) fn observe(&mut self, range: &Adaptive, limit: u32, attempt: Observation, now: Nanos) {
        if attempt.is_answered {
            self.answered_at = now;
        } else if self.answered_at > attempt.started + Nanos(attempt.latency.0 / 2) {
            // Others are being answered, so this attempt was lost and its wait shows no queue.
            return;
        }
        self.round.add(&attempt);
        if !self.round.is_complete(limit, self.stage) {
            return;
        }

        let Round { began_at, changed_at, ended, mean_log, most_in_use, .. } = self.round;
        let latency = mean_log.exp();
        let pace = ended as f32 / (now - began_at).0.max(1) as f32;
        let in_use = most_in_use.min(limit);
        self.limit = Some(match self.stage {
            _ if !attempt.is_answered => self.halve(in_use),
            Stage::Measuring { is_first_round } => {
                // The upstream may have changed in the round before the first, which is then no basis for comparing.
                let is_unsure = is_first_round && latency > CHANGED * self.unloaded;
                if (is_unsure || latency < FALL * self.last_latency) && limit > range.min_limit {
                    self.stage = Stage::Measuring { is_first_round: false };
                    limit / 2
                } else {
                    self.end_measuring(limit, latency)
                }
            }
            _ => {
                self.learn(in_use == limit, latency, pace);
                self.follow(range, limit, in_use, latency)
            }
        });
        self.last_latency = latency;
        self.pace += (pace - self.pace) / 4.0;
        let changed_at = if self.current(range, limit) == limit { changed_at } else { now };
        self.round = Round { began_at: now, changed_at, ..Round::default() };
    }

    /// Updates the unloaded latency, and the stage.
    fn learn(&mut self, is_full: bool, latency: f32, pace: f32) {
        let has_risen = latency > CHANGED * self.unloaded;
        // A queue leaves the pace of answers as it is. If that has halved, the upstream itself has become slower.
        let has_slowed =
            self.stage == Stage::Roomy && has_risen && (pace < self.pace / 2.0 || self.unloaded == 0.0);
        self.stage = match self.stage {
            _ if has_slowed => Stage::CatchingUp(1),
            Stage::CatchingUp(rounds @ 1..) => Stage::CatchingUp(rounds - 1),
            _ if is_full => Stage::Full,
            _ => Stage::Roomy,
        };
        match self.stage {
            Stage::CatchingUp(_) => self.unloaded = latency,
            Stage::Full if latency > self.unloaded => return,
            _ => self.unloaded += (latency - self.unloaded) / 4.0,
        }
        if has_risen {
            self.trust = 0;
        }
    }

    fn follow(&mut self, range: &Adaptive, limit: u32, in_use: u32, latency: f32) -> u32 {
        // At the highest limit latency cannot rise any further, so a queue would pass for the unloaded latency.
        if self.stage == Stage::Full && (latency > CHANGED * self.unloaded || limit == range.max_limit) {
            if self.trust == 0 || latency > OVERLOADED * self.unloaded {
                return self.halve(limit);
            }
            self.trust -= 1;
        }
        let fitting = (in_use as f32 * TOLERANCE * self.unloaded / latency).round() as u32;
        // A limit that is not reached does not cause the latency.
        if in_use < limit { fitting.max(limit) } else { fitting }
    }

    fn halve(&mut self, limit: u32) -> u32 {
        self.stage = Stage::Measuring { is_first_round: true };
        limit / 2
    }

    fn end_measuring(&mut self, limit: u32, latency: f32) -> u32 {
        // A latency that leapt may have been measured as the upstream changed, so it is soon checked.
        self.trust = if latency > CHANGED * self.unloaded { LITTLE_TRUST } else { TRUST };
        self.unloaded = latency;
        self.stage = Stage::Full;
        limit.saturating_mul(2)
    }
}
