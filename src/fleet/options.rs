//! How an instance takes part in a fleet.

use crate::base::text::OneLine;
use crate::base::time::Nanos;
use crate::base::value::Value;
use crate::settings::SettingsError;
use crate::settings::schema::Allowed::{self, Duration, Text, Whole};
use crate::settings::schema::{Rules, Setting, part};

/// The longest that a manual override lasts: 30 days.
pub(super) const MAX_OVERRIDE: Nanos = Nanos::from_secs(30 * 24 * 3_600);
const MAX_INTERVAL: Nanos = Nanos::from_secs(5);

part! {
    /// How an instance takes part in a fleet. Give every instance the same.
    Options {
        /// The instances that use one store and one namespace are one fleet.
        "namespace" namespace: String = "default".to_owned(), Text, String;
        /// How often an instance reports and reads; at most 5s.
        "interval" interval: Nanos = Nanos::from_millis(250), Duration(Nanos::from_millis(10)), duration;
        /// The rest open when more than this percentage of the instances have, and at least two.
        "quorum" quorum: u32 = 50, Whole(0, 100), u32;
        /// How long a manual override lasts, unless it states its own time; at most 30 days.
        "overrideDuration" override_duration: Nanos = Nanos::from_secs(3_600),
            Duration(Nanos::from_millis(1)), duration;
        /// An instance that has never reached the store divides a fleet's limit by this. Without it, such an
        /// instance takes a tenth, spread over the period.
        "expectedInstances" expected_instances: Option<u32> = None, Whole(1, 1_000_000), u32;
    }
}

impl Rules for Options {
    fn check_together(&self) -> Result<(), SettingsError> {
        let is_plain = |byte: u8| byte.is_ascii_graphic() && !matches!(byte, b'{' | b'}');
        if self.namespace.is_empty() || !self.namespace.bytes().all(is_plain) {
            let got = OneLine(&self.namespace);
            let problem = format!("got \"{got}\", but it must be ASCII without spaces or braces");
            return Err(SettingsError::new(problem).under("namespace"));
        }
        at_most("interval", self.interval, MAX_INTERVAL)?;
        at_most("overrideDuration", self.override_duration, MAX_OVERRIDE)
    }
}

pub(super) fn at_most(key: &str, span: Nanos, most: Nanos) -> Result<(), SettingsError> {
    if span > most {
        return Err(SettingsError::new(format!("got {span}, but the limit is {most}")).under(key));
    }
    Ok(())
}

impl Options {
    /// Reads a written tree.
    pub fn read(written: &Value) -> Result<Self, SettingsError> {
        let mut options = Self::new();
        options.merge(written, &Allowed::Part(Self::KEYS))?;
        options.validate()
    }

    pub(super) fn validate(self) -> Result<Self, SettingsError> {
        self.check(&Allowed::Part(Self::KEYS)).map(|()| self)
    }

    pub(super) fn timeout(&self) -> Nanos {
        self.pace().times(4)
    }

    /// How long a report lives in the store, and so how long a dead instance is counted.
    pub(super) fn lifetime(&self) -> Nanos {
        self.pace().times(6)
    }

    /// How long after an outage of the store the others may still be reconnecting. By default, ioredis and
    /// the redis crate wait over 5s between tries.
    pub(super) fn settling_time(&self) -> Nanos {
        self.pace().times(40)
    }

    /// The unit of the timeouts above. It has a floor, since a short interval makes networks no quicker and a
    /// process's pauses no shorter.
    fn pace(&self) -> Nanos {
        self.interval.max(Nanos::from_millis(250))
    }
}
