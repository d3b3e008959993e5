//! A fleet on a simulated clock, around a store that knows the few commands that a fleet sends.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use tripline::fleet::{Command, Fleet, Options, Step};
use tripline::{Ask, Level, Nanos, Outcome, Policy, SettingsError, State, ValidSettings};

/// From a command being sent to its reply.
const ROUND_TRIP: Nanos = Nanos::from_millis(1);

#[derive(Default)]
pub struct Store {
    /// Each key's text, and when it expires.
    pub texts: BTreeMap<String, (String, Nanos)>,
    pub index: BTreeSet<String>,
    pub spent_index: BTreeSet<String>,
    /// The command that its access rules forbid.
    pub forbidden: &'static str,
    pub commands: u64,
    pub bytes_in: u64,
    pub bytes_out: u64,
}

impl Store {
    fn run(&mut self, command: &Command, now: Nanos) -> Vec<String> {
        let words: Vec<&str> = command.iter().map(String::as_str).collect();
        let live = |key: &str| self.texts.get(key).filter(|(_, until)| now < *until);
        let set = if words[1].ends_with("spent-index") { &mut self.spent_index } else { &mut self.index };
        let replies = match words[..] {
            ["SET", key, _, "PX", _, "NX"] if live(key).is_some() => vec![String::new()],
            ["SET", key, text, "PX", millis, ..] => {
                self.texts
                    .insert(key.into(), (text.into(), now + Nanos::from_millis(millis.parse().unwrap())));
                vec!["OK".into()]
            }
            ["MGET", ref keys @ ..] => {
                keys.iter().map(|key| live(key).map(|(text, _)| text.clone()).unwrap_or_default()).collect()
            }
            ["PTTL", key] => {
                vec![live(key).map_or("-2".into(), |(_, until)| (*until - now).as_millis().to_string())]
            }
            ["DEL", key] => vec![u8::from(self.texts.remove(key).is_some()).to_string()],
            ["SADD", _, name] => vec![u8::from(set.insert(name.into())).to_string()],
            ["SREM", _, ref names @ ..] => {
                vec![names.iter().filter(|name| set.remove(**name)).count().to_string()]
            }
            ["SMEMBERS", _] => set.iter().cloned().collect(),
            ["PEXPIRE", ..] => vec!["1".into()],
            _ => panic!("unknown command {words:?}"),
        };
        let bytes = |words: &[String]| words.iter().map(|word| word.len() as u64).sum::<u64>();
        self.commands += 1;
        self.bytes_in += bytes(command);
        self.bytes_out += bytes(&replies);
        replies
    }
}

pub struct Instance {
    pub fleet: Fleet,
    pub policies: Vec<Policy>,
    pub is_running: bool,
    pub is_cut_off: bool,
    /// A frozen process runs no code, and its clock goes on.
    pub is_frozen: bool,
    pub is_ready: bool,
    pub log: Vec<Level>,
    /// No two instances' clocks agree.
    pub skew: Nanos,
    replies: Result<Vec<String>, &'static str>,
}

pub struct World {
    pub now: Nanos,
    pub store: Store,
    pub instances: Vec<Instance>,
    pub options: Options,
    /// The policies of an instance. The first is the one that the methods below call.
    pub names: Vec<String>,
    settings: ValidSettings,
    wakeups: BinaryHeap<Reverse<(Nanos, usize)>>,
    random: u64,
}

impl World {
    pub fn new(settings: &str, seed: u64) -> Self {
        Self {
            now: Nanos::ZERO,
            store: Store::default(),
            instances: Vec::new(),
            options: Options::new(),
            names: vec!["upstream".into()],
            settings: ValidSettings::read(&serde_json::from_str(settings).unwrap()).unwrap(),
            wakeups: BinaryHeap::new(),
            random: seed,
        }
    }

    /// Starts so many instances at random moments, and lets them find each other.
    pub fn with_instances(mut self, count: usize) -> Self {
        for _ in 0..count {
            self.start();
            let gap = self.below(1_000_000_000 / count as u64);
            self.run_until(self.now + Nanos(gap));
        }
        self.run(2_000);
        self
    }

    pub fn below(&mut self, bound: u64) -> u64 {
        self.random =
            self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.random >> 20) % bound
    }

    pub fn start(&mut self) -> usize {
        let (seed, skew) = (self.below(u64::MAX), Nanos::from_millis(self.below(1 << 32)));
        let make = |index| Policy::new(self.settings.clone(), seed + index as u64, self.now + skew);
        self.instances.push(Instance {
            fleet: Fleet::new(self.options.clone(), seed).unwrap(),
            policies: (0..self.names.len()).map(make).collect(),
            is_running: true,
            is_cut_off: false,
            is_frozen: false,
            is_ready: false,
            log: Vec::new(),
            skew,
            replies: Ok(Vec::new()),
        });
        self.wakeups.push(Reverse((self.now, self.instances.len() - 1)));
        self.run(0);
        self.instances.len() - 1
    }

    pub fn run(&mut self, millis: u64) {
        self.run_until(self.now + Nanos::from_millis(millis));
    }

    fn run_until(&mut self, end: Nanos) {
        while let Some(&Reverse((at, index))) = self.wakeups.peek().filter(|next| next.0.0 <= end) {
            self.wakeups.pop();
            self.now = at;
            if let Some(span) = self.drive(index) {
                self.wakeups.push(Reverse((at + span, index)));
            }
        }
        self.now = end;
    }

    /// The whole of a host. It gives the time until the instance's next step.
    fn drive(&mut self, index: usize) -> Option<Nanos> {
        let instance = Some(&mut self.instances[index]).filter(|instance| instance.is_running)?;
        if instance.is_frozen {
            return Some(Nanos::from_millis(20));
        }
        let now = self.now + instance.skew;
        loop {
            match instance.fleet.advance(std::mem::replace(&mut instance.replies, Ok(Vec::new())), now) {
                Step::Visit => {
                    for (name, policy) in self.names.iter().zip(&mut instance.policies) {
                        instance.fleet.visit(name, None, policy, now);
                    }
                }
                Step::Send(_) if instance.is_cut_off => {
                    instance.replies = Err("timed out");
                    return Some(instance.fleet.timeout());
                }
                Step::Send(commands) if commands.iter().any(|it| it[0] == self.store.forbidden) => {
                    instance.replies = Err("NOPERM");
                    return Some(ROUND_TRIP);
                }
                Step::Send(commands) => {
                    instance.replies =
                        Ok(commands.iter().flat_map(|it| self.store.run(it, self.now)).collect());
                    return Some(ROUND_TRIP);
                }
                Step::Sleep(span) => return Some(span),
                Step::Log(line) => instance.log.push(line.level),
                Step::Ready => assert!(!std::mem::replace(&mut instance.is_ready, true)),
                Step::Done => return None,
            }
        }
    }

    /// An instance's first policy, and the time on its clock.
    pub fn policy(&mut self, index: usize) -> (&mut Policy, Nanos) {
        let instance = &mut self.instances[index];
        (&mut instance.policies[0], self.now + instance.skew)
    }

    pub fn state(&mut self, index: usize) -> State {
        let (policy, now) = self.policy(index);
        policy.state(now)
    }

    /// Makes a call that ends at once with `status`, and says whether it was admitted.
    pub fn call(&mut self, index: usize, status: u16) -> bool {
        let (policy, now) = self.policy(index);
        let permit = policy.acquire(Ask::default(), now);
        permit.map(|permit| policy.record(permit, &Outcome::response(status), now)).is_ok()
    }

    /// Has an instance hold the fleet's breaker in `state`.
    pub fn hold(&mut self, index: usize, state: State, seconds: u64) -> Result<(), SettingsError> {
        let Instance { fleet, policies, skew, .. } = &mut self.instances[index];
        let (duration, now) = (Nanos::from_secs(seconds), self.now + *skew);
        fleet.override_for(&self.names[0], None, &mut policies[0], state, duration, now)
    }

    pub fn release(&mut self, index: usize) {
        let (policy, now) = self.policy(index);
        policy.reset(now);
    }

    /// Makes failing calls until the breaker refuses them.
    pub fn trip(&mut self, index: usize) {
        while self.call(index, 503) {}
    }

    /// The milliseconds until `is_done`, which must be less than a minute.
    pub fn time_until(&mut self, mut is_done: impl FnMut(&mut Self) -> bool) -> u64 {
        let start = self.now;
        while !is_done(self) {
            assert!(self.now - start < Nanos::from_secs(60), "it never happened");
            self.run(10);
        }
        (self.now - start).as_millis()
    }
}
