//! A host for scenarios: one policy, and a clock that moves only when a test says so.

use tripline::host::{Call, CallOptions, Ending, Step};
use tripline::http::Hints;
use tripline::{
    Ask, Counter, Event, Failure, Nanos, Outcome, Permit, Policy, Refusal, SettingsError, Snapshot, State,
    Topic, ValidSettings, Value,
};

pub const OK: Outcome = Outcome::success();
pub const FAILURE: Outcome = Outcome::error("Error");

pub fn ms(millis: u64) -> Nanos {
    Nanos::from_millis(millis)
}

pub fn read(tree: serde_json::Value) -> Result<ValidSettings, SettingsError> {
    ValidSettings::read(&serde_json::from_value::<Value>(tree).unwrap())
}

/// `base`, with the keys of `changes` written over its own.
pub fn overlay(mut base: serde_json::Value, changes: serde_json::Value) -> serde_json::Value {
    base.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    base
}

/// A response with a `Retry-After` of that many milliseconds.
pub fn told_to_wait(status: u16, millis: u64) -> Outcome<'static> {
    let mut hints = Hints::NONE;
    hints.retry_after = Some(ms(millis));
    Outcome { hints, ..Outcome::response(status) }
}

#[track_caller]
pub fn failure(step: Step) -> Failure {
    match step {
        Step::End(Ending::Failed(failure)) => failure,
        other => panic!("expected a failure, got {other:?}"),
    }
}

pub struct Host {
    pub policy: Policy,
    pub now: Nanos,
}

/// A whole call: how it ended, and the millisecond at which each attempt started.
#[derive(Debug)]
pub struct Run {
    pub ending: Ending,
    pub starts: Vec<u64>,
}

impl Run {
    #[track_caller]
    pub fn failure(&self) -> Failure {
        failure(Step::End(self.ending))
    }
}

impl Host {
    #[track_caller]
    pub fn new(settings: serde_json::Value) -> Self {
        Self::seeded(settings, 7)
    }

    #[track_caller]
    pub fn seeded(settings: serde_json::Value, seed: u64) -> Self {
        let mut policy = Policy::new(read(settings).unwrap(), seed, Nanos::ZERO);
        policy.subscribe(Topic::ALL.iter().copied());
        Self { policy, now: Nanos::ZERO }
    }

    /// Sets the clock to that many milliseconds.
    pub fn at(&mut self, millis: u64) -> &mut Self {
        self.now = ms(millis);
        self
    }

    pub fn reconfigure(&mut self, settings: serde_json::Value) {
        self.policy.reconfigure(read(settings).unwrap(), self.now);
    }

    pub fn move_to(&mut self, state: State) {
        self.policy.transition_to(state, self.now).unwrap();
    }

    pub fn state(&mut self) -> State {
        self.policy.state(self.now)
    }

    pub fn snapshot(&mut self) -> Snapshot {
        self.policy.snapshot(self.now)
    }

    pub fn count(&self, counter: Counter) -> u64 {
        self.policy.counters()[counter]
    }

    pub fn events(&mut self) -> Vec<Event> {
        std::iter::from_fn(|| self.policy.poll_event()).collect()
    }

    pub fn acquire(&mut self) -> Result<Permit, Refusal> {
        self.policy.acquire(Ask::default(), self.now)
    }

    #[track_caller]
    pub fn permit(&mut self) -> Permit {
        self.acquire().unwrap()
    }

    pub fn record(&mut self, permit: Permit, outcome: Outcome) {
        self.policy.record(permit, &outcome, self.now);
    }

    /// Takes a permit for each outcome, and records it at once.
    #[track_caller]
    pub fn report(&mut self, outcomes: &[Outcome]) {
        for outcome in outcomes {
            let permit = self.permit();
            self.record(permit, *outcome);
        }
    }

    pub fn begin_with(&mut self, options: CallOptions) -> (Call, Step) {
        let mut call = Call::new(&mut self.policy, options, self.now);
        let step = self.poll(&mut call);
        (call, step)
    }

    pub fn begin(&mut self) -> (Call, Step) {
        self.begin_with(CallOptions::default())
    }

    /// A call whose first attempt is running.
    #[track_caller]
    pub fn running(&mut self) -> Call {
        let (call, step) = self.begin();
        assert!(matches!(step, Step::Start(_)), "{step:?}");
        call
    }

    /// A call that waits for a bulkhead slot.
    #[track_caller]
    pub fn queued(&mut self) -> Call {
        let (call, step) = self.begin();
        assert_eq!(step, Step::Queue);
        call
    }

    /// Offers a free slot to the only waiter.
    pub fn serve(&mut self, call: &mut Call) -> Option<Step> {
        self.state();
        call.try_leave_queue(&mut self.policy)
    }

    pub fn poll(&mut self, call: &mut Call) -> Step {
        call.poll(&mut self.policy, self.now)
    }

    /// Sleeps for as long as the call asks.
    pub fn wake(&mut self, call: &mut Call) -> Step {
        self.now = self.now.max(call.wake_at());
        self.poll(call)
    }

    /// Reports the outcome of the call's latest attempt.
    pub fn finish(&mut self, call: &mut Call, outcome: Outcome) -> Step {
        call.finish(&mut self.policy, call.attempts(), &outcome, self.now)
    }

    pub fn cancel(&mut self, call: &mut Call) {
        call.cancel(&mut self.policy, self.now);
    }

    /// Runs a call whose attempts give these outcomes at once. Any further attempt hangs.
    pub fn run_with(&mut self, options: CallOptions, outcomes: &[Outcome]) -> Run {
        let (mut call, mut step) = self.begin_with(options);
        let mut starts = Vec::new();
        loop {
            step = match step {
                Step::Start(_) => {
                    starts.push(self.now.as_millis());
                    outcomes.get(starts.len() - 1).map_or(Step::Wait, |next| self.finish(&mut call, *next))
                }
                Step::End(ending) => return Run { ending, starts },
                _ => {
                    assert_ne!(call.wake_at(), Nanos::NEVER, "the call hangs after attempts at {starts:?}");
                    self.wake(&mut call)
                }
            };
        }
    }

    pub fn run(&mut self, outcomes: &[Outcome]) -> Run {
        self.run_with(CallOptions::default(), outcomes)
    }
}
