//! What a fail-over knows of one target: whether it is in trouble, and how quick it is.
//!
//! A target in trouble cools down: calls go to the others first, and to it only as a last resort. So no call is
//! ever refused by this rule. After the cooldown one call at a time probes it, until enough have gone well.

use crate::base::time::Nanos;

/// This many failed or slow attempts in a row start a cooldown.
const BAD_IN_A_ROW: u32 = 3;
/// This many good probes in a row end it.
const GOOD_PROBES: u32 = 5;
/// Each cooldown is twice as long as the last, unless the target was well for a while in between.
const FIRST_COOLDOWN: Nanos = Nanos::from_secs(1);
const LONGEST_COOLDOWN: Nanos = Nanos::from_secs(10);
const WELL_FOR_A_WHILE: Nanos = Nanos::from_secs(30);
/// The longest that a server's `Retry-After` keeps probes away.
const LONGEST_SERVER_WAIT: Nanos = Nanos::from_secs(60);

/// An answer is slow past this many times the usual latency, and past the floor.
const SLOW_FACTOR: u64 = 4;
const SLOW_FLOOR: Nanos = Nanos::from_millis(20);
/// The usual latency is the mean of about this many answers, and is known after the first few.
const USUAL_WEIGHT: u32 = 64;
const FIRST_SAMPLES: u32 = 5;

/// Peak EWMA as in Finagle and Linkerd: the estimate jumps to a higher sample, and otherwise decays in this time.
const DECAY: Nanos = Nanos::from_secs(10);
const UNMEASURED: Nanos = Nanos::from_millis(30);

#[derive(Clone, Copy, Debug)]
struct Cooldown {
    until: Nanos,
    good_probes: u32,
    probes_in_flight: u32,
}

/// What an attempt showed of its target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Finding {
    Quick(Nanos),
    /// It was answered slowly, or is still unanswered, after this long.
    Slow(Nanos),
    Failed,
    /// The target turns calls away for now, as with a 429 or a 401, perhaps for a stated time.
    TurnedAway(Option<Nanos>),
    Nothing,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Health {
    in_flight: u32,
    bad_in_a_row: u32,
    cooldown: Option<Cooldown>,
    /// The cooldowns since the target was last well for a while.
    cooldowns: u32,
    recovered_at: Nanos,
    usual: Nanos,
    samples: u32,
    /// The peak EWMA of latency in nanoseconds, and when it was last set.
    peak: Option<(f64, Nanos)>,
}

impl Health {
    pub fn is_well(&self) -> bool {
        self.cooldown.is_none()
    }

    pub fn wants_probe(&self, now: Nanos) -> bool {
        self.cooldown.is_some_and(|cooldown| now >= cooldown.until && cooldown.probes_in_flight == 0)
    }

    pub fn usual(&self) -> Option<Nanos> {
        (self.samples >= FIRST_SAMPLES).then_some(self.usual)
    }

    /// The usual latency, or a guess at it.
    pub fn expected_latency(&self) -> Nanos {
        self.usual().unwrap_or(UNMEASURED)
    }

    /// When an answer is slow for a target that usually takes `usual`.
    pub fn slow_after(usual: Nanos) -> Nanos {
        usual.times(SLOW_FACTOR).max(SLOW_FLOOR)
    }

    /// The time that a new call can expect. It decays while the target is unused, so that it is tried again.
    pub fn load(&self, now: Nanos) -> f64 {
        let latency = self.peak.map_or(UNMEASURED.0 as f64, |(peak, at)| peak * kept_after(now - at));
        // One nanosecond more, so that calls in flight count where answers take no time.
        (latency + 1.0) * f64::from(self.in_flight + 1)
    }

    /// Counts an attempt that starts, and says whether it is a probe.
    pub fn start(&mut self) -> bool {
        self.in_flight += 1;
        if let Some(cooldown) = &mut self.cooldown {
            cooldown.probes_in_flight += 1;
        }
        self.cooldown.is_some()
    }

    pub fn finish(&mut self) {
        self.in_flight = self.in_flight.saturating_sub(1);
    }

    /// Takes what an attempt showed. Each attempt is recorded once.
    pub fn record(&mut self, finding: Finding, is_probe: bool, now: Nanos) {
        self.measure(finding, is_probe, now);
        let Some(cooldown) = &mut self.cooldown else { return self.record_while_well(finding, now) };
        // An attempt from before the cooldown is old news.
        if !is_probe {
            return;
        }
        cooldown.probes_in_flight = cooldown.probes_in_flight.saturating_sub(1);
        match finding {
            Finding::Nothing => {}
            Finding::Quick(_) => {
                cooldown.good_probes += 1;
                cooldown.until = now;
                if cooldown.good_probes >= GOOD_PROBES {
                    self.cooldown = None;
                    self.recovered_at = now;
                }
            }
            // A last resort that fails before its cooldown is over does not prolong it.
            _ if now < cooldown.until => cooldown.good_probes = 0,
            _ => self.cool_down(finding, now),
        }
    }

    fn record_while_well(&mut self, finding: Finding, now: Nanos) {
        match finding {
            Finding::Nothing => return,
            Finding::Quick(_) => self.bad_in_a_row = 0,
            Finding::Slow(_) | Finding::Failed => self.bad_in_a_row += 1,
            Finding::TurnedAway(_) => self.bad_in_a_row = BAD_IN_A_ROW,
        }
        if self.bad_in_a_row >= BAD_IN_A_ROW {
            if now - self.recovered_at > WELL_FOR_A_WHILE {
                self.cooldowns = 0;
            }
            self.cool_down(finding, now);
        }
    }

    fn cool_down(&mut self, finding: Finding, now: Nanos) {
        let mut length = FIRST_COOLDOWN.times(1 << self.cooldowns.min(8)).min(LONGEST_COOLDOWN);
        if let Finding::TurnedAway(Some(wait)) = finding {
            length = length.max(wait.min(LONGEST_SERVER_WAIT));
        }
        self.cooldowns = self.cooldowns.saturating_add(1);
        self.bad_in_a_row = 0;
        let probes_in_flight = self.cooldown.map_or(0, |cooldown| cooldown.probes_in_flight);
        self.cooldown = Some(Cooldown { until: now + length, good_probes: 0, probes_in_flight });
    }

    pub fn measure(&mut self, finding: Finding, is_probe: bool, now: Nanos) {
        match finding {
            Finding::Quick(latency) => {
                self.samples = (self.samples + 1).min(USUAL_WEIGHT);
                let weight = u64::from(self.samples);
                self.usual = self.usual - Nanos(self.usual.0 / weight) + Nanos(latency.0 / weight);
                self.raise_or_decay(latency.0 as f64, now);
            }
            Finding::Slow(latency) => {
                // A target that stays slower is accepted again in a few minutes.
                if is_probe {
                    self.usual += Nanos(self.usual.0 / 20);
                }
                self.raise_or_decay(latency.0 as f64, now);
            }
            // Failures come back quickly, which must not attract calls.
            Finding::Failed => self.raise_or_decay(self.expected_latency().times(2).0 as f64, now),
            Finding::TurnedAway(_) | Finding::Nothing => {}
        }
    }

    fn raise_or_decay(&mut self, latency: f64, now: Nanos) {
        let estimate = match self.peak {
            Some((peak, at)) if latency < peak => latency + (peak - latency) * kept_after(now - at),
            _ => latency,
        };
        self.peak = Some((estimate, now));
    }
}

/// The weight that an estimate keeps after `elapsed`.
#[inline]
fn kept_after(elapsed: Nanos) -> f64 {
    let decays = elapsed.0 as f64 / DECAY.0 as f64;
    // Near zero the curve is a line, which spares a busy target the exponential.
    if decays < 0.01 { 1.0 - decays } else { (-decays).exp() }
}
