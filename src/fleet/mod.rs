//! One breaker and one set of limits across many instances, which exchange their state through Redis or Valkey.
//!
//! Calls never wait for the store. In each round an instance reads the fleet's summary, applies it to its
//! policies and posts its own report. One instance a round, whichever takes a short lease, also merges the
//! reports into the next summary, so the store's load grows with the fleet and not with its square.

mod clock;
mod link;
mod manual;
mod merge;
mod options;
mod quorum;
#[cfg(feature = "proxy")]
mod rollback;
mod rounds;
mod share;
mod spent;
mod status;
mod store;
mod view;
mod wire;

use std::collections::BTreeMap;

use link::Link;
use options::MAX_OVERRIDE;
pub use options::Options;
use rounds::Phase;
use status::StoreHealth;
pub use status::{Connection, Status};
pub use store::Command;
use store::Store;
use view::FleetView;

use crate::base::event::LogLine;
use crate::base::rng::Rng;
use crate::base::state::State;
use crate::base::time::Nanos;
use crate::engine::policy::Policy;
use crate::settings::{LimitKind, LimitScope, SettingsError};

/// What the host does next, before it calls [`Fleet::advance`] again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Show every policy to [`Fleet::visit`].
    Visit,
    /// Send these in order, and wait for the replies for at most [`Fleet::timeout`].
    Send(Vec<Command>),
    /// Wait this long, or until [`Fleet::leave`] is called.
    Sleep(Nanos),
    /// Log this. Each change in the store is said once.
    Log(LogLine),
    /// The policies are as the fleet is, or the store has failed to answer: calls may begin. It comes once.
    Ready,
    /// The instance has left the fleet.
    Done,
}

/// One instance's side of a fleet. The host is a timer and a way to send commands:
///
/// ```
/// use tripline::fleet::{Connection, Fleet, Options, Step};
/// use tripline::settings::{Preset, Settings};
/// use tripline::{Nanos, Policy};
///
/// let mut now = Nanos::ZERO;
/// let mut policy = Policy::new(Settings::from(Preset::Standard).validate()?, 7, now);
/// let mut fleet = Fleet::new(Options::new(), 42)?;
/// let send = |_commands| Err("connection refused");
///
/// let mut replies = Ok(Vec::new());
/// while now < Nanos::from_secs(10) {
///     match fleet.advance(std::mem::replace(&mut replies, Ok(Vec::new())), now) {
///         Step::Visit => fleet.visit("amadeus", None, &mut policy, now),
///         Step::Send(commands) => replies = send(commands),
///         Step::Sleep(span) => now += span,
///         Step::Log(line) => eprintln!("{}", line.text),
///         Step::Ready => println!("serving"),
///         Step::Done => break,
///     }
/// }
/// assert_eq!(fleet.status().connection, Connection::Disconnected);
/// # Ok::<(), tripline::SettingsError>(())
/// ```
#[derive(Debug)]
pub struct Fleet {
    options: Options,
    store: Store,
    rng: Rng,
    phase: Phase,
    round: u64,
    next_round_at: Nanos,
    /// The round after which the instance leaves.
    last_round: Option<u64>,
    links: BTreeMap<String, Link>,
    view: FleetView,
    health: StoreHealth,
    /// When a new summary last came, or the store last failed.
    last_summary_at: Nanos,
    /// The round in which that happened.
    last_summary_round: u64,
    /// Whether any policy has a limit with `scope: fleet`.
    has_shared_limits: bool,
    /// The lines of the record of spent permits, as the store has them.
    posted_spent: String,
}

/// The ids of a policy's lines in a report: its own, and its cost limiter's if the fleet shares that.
fn link_ids(
    name: &str,
    key: Option<&str>,
    policy: &Policy,
) -> impl Iterator<Item = (LimitKind, String)> + use<> {
    let id = wire::policy_id(name, key);
    let cost_limiter = policy.settings().cost_limiter.as_ref();
    let shares_cost = cost_limiter.is_some_and(|limiter| limiter.scope == LimitScope::Fleet);
    let cost = shares_cost.then(|| (LimitKind::Cost, wire::cost_id(&id)));
    std::iter::once((LimitKind::Rate, id)).chain(cost)
}

impl Fleet {
    /// An instance that has yet to join. `seed` names it, so no two may have the same.
    pub fn new(options: Options, seed: u64) -> Result<Self, SettingsError> {
        let options = options.validate()?;
        let mut rng = Rng::new(seed);
        Ok(Self {
            store: Store::new(&options, rng.next_u64()),
            options,
            rng,
            phase: Phase::New,
            round: 0,
            next_round_at: Nanos::ZERO,
            last_round: None,
            links: BTreeMap::new(),
            view: FleetView::default(),
            health: StoreHealth::default(),
            last_summary_at: Nanos::ZERO,
            last_summary_round: 0,
            has_shared_limits: false,
            posted_spent: String::new(),
        })
    }

    /// How long a host waits for the store's replies.
    pub fn timeout(&self) -> Nanos {
        self.options.timeout()
    }

    /// The readings now.
    pub fn status(&self) -> Status {
        let StoreHealth { connection, ignored, .. } = self.health;
        Status { connection, instances: self.view.live, ignored_reports: ignored }
    }

    /// Ends with one more round, which posts any manual transition and frees this instance's shares.
    pub fn leave(&mut self) {
        self.last_round.get_or_insert(self.round + 1);
    }

    /// Holds a breaker in `state` on every instance, for `duration` in place of `overrideDuration`.
    pub fn override_for(
        &mut self,
        name: &str,
        key: Option<&str>,
        policy: &mut Policy,
        state: State,
        duration: Nanos,
        now: Nanos,
    ) -> Result<(), SettingsError> {
        options::at_most("duration", duration, MAX_OVERRIDE)?;
        if !manual::is_held(state) {
            let problem = format!("got {state}, but it must be FORCED_OPEN, DISABLED or METRICS_ONLY");
            return Err(SettingsError::new(problem).under("state"));
        }
        policy
            .transition_to(state, now)
            .map_err(|error| SettingsError::new(error.to_string()).under(name))?;
        self.links.entry(wire::policy_id(name, key)).or_default().manual.next_duration = Some(duration);
        self.visit(name, key, policy, now);
        Ok(())
    }

    /// Applies what is known of the fleet to a policy, and notes what the policy has to report.
    pub fn visit(&mut self, name: &str, key: Option<&str>, policy: &mut Policy, now: Nanos) {
        policy.catch_up(now);
        self.has_shared_limits |= policy.settings().shares_a_limit();
        for (limit, id) in link_ids(name, key, policy) {
            let link = self.links.entry(id).or_default();
            link.sync(policy, limit, &self.options, &self.view, self.rng.fraction());
            link.visited = self.round;
        }
    }

    /// Takes a policy that was just made, before its first call, so that it starts as the fleet is.
    pub fn welcome(&mut self, name: &str, key: Option<&str>, policy: &mut Policy, now: Nanos) {
        for (_, id) in link_ids(name, key, policy) {
            self.links.entry(id).or_default().forget_policy();
        }
        self.visit(name, key, policy, now);
    }

    /// Gives the next step.
    ///
    /// After [`Step::Send`], `replies` are all the replies in one flat list, with a number in decimal and nil
    /// as empty text; or else why they did not come. After any other step they are empty.
    pub fn advance(&mut self, replies: Result<Vec<String>, &str>, now: Nanos) -> Step {
        if self.health.pending_steps.is_empty() {
            let step = self.next_step(replies, now);
            self.health.pending_steps.push(step);
        }
        self.health.pending_steps.remove(0)
    }
}
