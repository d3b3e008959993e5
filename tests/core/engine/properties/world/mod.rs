//! A host with many calls in active. It keeps its own books, and checks the policy against them.

mod batch;
mod books;

use std::collections::BTreeMap;

use proptest::sample::Index;
use tripline::host::{Body, Call, CallOptions, Driver, Ending, FastAttempt, FastRefusal, Step, TimedOutSlot};
use tripline::{
    Counters, Event, Kind, Nanos, Outcome, Permit, Policy, Priority, Refusal, Snapshot, Topic, ValidSettings,
};

use super::inputs::Input;
use crate::host::{FAILURE, read};
use batch::Batch;
use books::probes_allowed;

/// How long a silent probe, or work that timed out, may keep its slot.
const PATIENCE: Nanos = Nanos::from_secs(60);

/// What a host can see of a run.
#[derive(Debug, PartialEq)]
pub enum Seen {
    Step(usize, Step, Nanos),
    Answer(Result<Nanos, Refusal>),
    Event(Event),
    Readings(Snapshot, Box<Counters>),
}

/// What a running attempt or a permit holds.
struct Holding {
    has_slot: bool,
    /// The breaker's stay in half-open, if this is a probe.
    probe_of: Option<u32>,
    /// It was admitted no earlier than this.
    since: Nanos,
}

struct ActiveCall {
    call: Call,
    options: CallOptions,
    /// Until the policy hears of the call.
    fast: Option<FastAttempt>,
    began: Nanos,
    deadline: Nanos,
    not_before: Nanos,
    /// Whether the driver has woken it since its last attempt.
    was_served: bool,
    is_answered: bool,
    running: BTreeMap<u32, Holding>,
}

fn rank(priority: Priority) -> usize {
    [Priority::High, Priority::Normal, Priority::Low].iter().position(|other| *other == priority).unwrap()
}

pub struct World {
    policy: Policy,
    /// The host's clock, which may run backwards.
    now: Nanos,
    /// The latest time that the policy has been told.
    latest: Nanos,
    calls: BTreeMap<usize, ActiveCall>,
    calls_begun: usize,
    driver: Driver<usize>,
    /// The waiters by rank and id, in the order of service.
    arrivals: Vec<(usize, usize)>,
    declines_next: bool,
    permits: Vec<(Permit, Holding)>,
    /// With the time until which each holds its slot.
    timed_out: Vec<(TimedOutSlot, Nanos)>,
    /// Counts the breaker's stays in a state.
    stay: u32,
    /// The most that any settings of this run have allowed.
    most_probes: u32,
    uses_fast_path: bool,
    batch: Batch,
    pub absorbed: usize,
    pub seen: Vec<Seen>,
}

fn pick<T>(which: &Index, items: impl Iterator<Item = T>) -> Option<T> {
    let mut items: Vec<T> = items.collect();
    (!items.is_empty()).then(|| items.swap_remove(which.index(items.len())))
}

impl World {
    pub fn run(settings: ValidSettings, origin: Nanos, inputs: &[Input], uses_fast_path: bool) -> Self {
        let mut world = Self {
            most_probes: probes_allowed(&settings),
            policy: Policy::new(settings, origin.0, origin),
            now: origin,
            latest: origin,
            calls: BTreeMap::new(),
            calls_begun: 0,
            driver: Driver::default(),
            arrivals: Vec::new(),
            declines_next: false,
            permits: Vec::new(),
            timed_out: Vec::new(),
            stay: 0,
            uses_fast_path,
            batch: Batch::default(),
            absorbed: 0,
            seen: Vec::new(),
        };
        // The events of absorbed successes are the host's to give.
        world.policy.subscribe(Topic::ALL.iter().copied().filter(|topic| *topic != Topic::Success));
        for input in inputs {
            world.take(input);
            world.check_the_books();
        }
        world
    }

    fn take(&mut self, input: &Input) {
        let now = self.now;
        match input {
            Input::Advance(by) => self.now = now + *by,
            Input::Rewind(by) => self.now = now - *by,
            Input::DeclineNext => self.declines_next = true,
            Input::Begin(options) => self.begin(*options),
            Input::Finish(which, outcome) | Input::Answer(which, outcome) => {
                let attempts = self.calls.iter().flat_map(|(id, f)| f.running.keys().map(|n| (*id, *n)));
                if let Some((id, attempt)) = pick(which, attempts) {
                    self.report(id, attempt, outcome, matches!(input, Input::Answer(..)));
                }
            }
            Input::FinishAgain(which) | Input::Poll(which) | Input::Cancel(which) | Input::Expire(which) => {
                let Some(id) = pick(which, self.calls.keys().copied()) else { return };
                let active = &self.calls[&id];
                let ended = (0..=active.call.attempts()).rfind(|number| !active.running.contains_key(number));
                match input {
                    Input::Cancel(_) => self.touch(|world| world.cancel(id)),
                    Input::Expire(_) => self.drive(id, |call, policy| {
                        call.expire(policy, now).unwrap_or_else(|| call.poll(policy, now))
                    }),
                    Input::Poll(_) => self.drive(id, |call, policy| call.poll(policy, now)),
                    _ => self.drive(id, |call, policy| call.finish(policy, ended.unwrap(), &FAILURE, now)),
                }
            }
            Input::Acquire(ask) => self.touch(|world| {
                let answer = world.policy.acquire(*ask, now);
                world.seen.push(Seen::Answer(answer.as_ref().map(Permit::starts_at).map_err(|no| *no)));
                world.take_events();
                if let Ok(permit) = answer {
                    let holding = world.admit(world.latest, Priority::Normal, false);
                    world.permits.push((permit, holding));
                }
            }),
            Input::Record(which, outcome) if !self.permits.is_empty() => self.touch(|world| {
                let (permit, _) = world.permits.remove(which.index(world.permits.len()));
                world.policy.record(permit, outcome, now);
            }),
            Input::Release(which) if !self.timed_out.is_empty() => self.touch(|world| {
                let (slot, until) = which.get_mut(&mut world.timed_out);
                *until = Nanos::ZERO;
                world.policy.release(*slot);
            }),
            Input::Record(..) | Input::Release(_) => {}
            Input::Wake => self.wake(),
            Input::Reconfigure(tree) => self.touch(|world| {
                world.policy.reconfigure(read(tree.clone()).unwrap(), now);
                world.most_probes = world.most_probes.max(probes_allowed(world.policy.settings()));
                world.stay += u32::from(world.policy.settings().circuit_breaker.is_none());
            }),
            Input::MoveTo(state) => {
                self.touch(|world| world.stay += u32::from(world.policy.transition_to(*state, now).is_ok()));
            }
        }
    }

    fn begin(&mut self, options: CallOptions) {
        let id = self.calls_begun;
        self.calls_begun += 1;
        let now = self.now;
        let began = self.latest.max(now);
        let total =
            options.total_duration.or_else(|| self.policy.settings().time_limiter.as_ref()?.total_duration);
        let active = |call, fast| ActiveCall {
            call,
            options,
            fast,
            began,
            deadline: began + total.unwrap_or(Nanos::NEVER),
            not_before: began,
            was_served: false,
            is_answered: false,
            running: BTreeMap::new(),
        };
        if let Some(fast) = self.batch.begin(&options, now) {
            self.calls.insert(id, active(fast.into_call(self.policy.settings(), &options), Some(fast)));
            self.latest = now;
            return self.follow(id, Step::Start(fast.attempt()), 0);
        }
        if let Some(failure) = self.batch.refuse(&options, now) {
            self.latest = now;
            self.seen.push(Seen::Event(FastRefusal::event(&failure)));
            return self.seen.push(Seen::Step(id, Step::End(Ending::Failed(failure)), Nanos::NEVER));
        }
        self.touch(|world| {
            world.calls.insert(id, active(Call::new(&mut world.policy, options, now), None));
            world.give(id, |call, policy| call.poll(policy, now));
        });
    }

    fn report(&mut self, id: usize, attempt: u32, outcome: &Outcome, has_body: bool) {
        let now = self.now;
        let active = self.calls.get_mut(&id).unwrap();
        let has_body = has_body && !active.is_answered;
        if let Some(wait) = outcome.hints.retry_after {
            active.not_before = active.not_before.max(self.latest.max(now) + wait);
        }
        if let Some(fast) = &mut active.fast
            && outcome.is_routine(|| &**self.policy.settings())
        {
            if has_body && self.batch.answer(fast, now) {
                active.call = fast.into_call(self.policy.settings(), &active.options);
                self.latest = now;
                return self.follow(id, Step::Answered(Ending::Served), attempt);
            }
            if !has_body && self.batch.absorb(fast, now) {
                self.absorbed += 1;
                self.latest = now;
                self.calls.remove(&id);
                return self.seen.push(Seen::Step(id, Step::End(Ending::Served), Nanos::NEVER));
            }
        }
        self.touch(|world| {
            let step = world.input(id, |call, policy| match has_body {
                true => call.answer(policy, attempt, outcome, Body::Finite, now),
                false => call.finish(policy, attempt, outcome, now),
            });
            world.follow(id, step, attempt);
        });
    }

    fn cancel(&mut self, id: usize) {
        let now = self.now;
        // The second time must do nothing.
        for _ in 0..2 {
            self.input(id, |call, policy| call.cancel(policy, now));
        }
        self.arrivals.retain(|(_, waiter)| *waiter != id);
        self.calls.remove(&id);
    }

    fn wake(&mut self) {
        let soonest = |world: &Self| world.calls.iter().map(|(id, f)| (f.call.wake_at(), *id)).min();
        // Jumping to the far future would leave the rest of the run with nothing to find.
        let Some((time, _)) = soonest(self).filter(|(time, _)| *time - self.now <= PATIENCE.times(2)) else {
            return;
        };
        let now = self.now.max(time);
        self.now = now;
        for _ in 0..10_000 {
            let Some((_, id)) = soonest(self).filter(|(time, _)| *time <= now && *time != Nanos::NEVER)
            else {
                return;
            };
            self.drive(id, |call, policy| call.poll(policy, now));
        }
        panic!("a call asks to be polled for ever at {now:?}");
    }

    fn drive(&mut self, id: usize, input: impl FnOnce(&mut Call, &mut Policy) -> Step) {
        self.touch(|world| world.give(id, input));
    }

    fn give(&mut self, id: usize, input: impl FnOnce(&mut Call, &mut Policy) -> Step) {
        let step = self.input(id, input);
        self.follow(id, step, 0);
    }

    fn input<T>(&mut self, id: usize, input: impl FnOnce(&mut Call, &mut Policy) -> T) -> T {
        let active = self.calls.get_mut(&id).unwrap();
        active.fast = None;
        self.driver.drive(&mut active.call, || id, |call| input(call, &mut self.policy))
    }

    /// Does what a host owes the policy around every input.
    fn touch(&mut self, input: impl FnOnce(&mut Self)) {
        std::mem::take(&mut self.batch).hand_over(&mut self.policy);
        let now = self.now;
        self.latest = self.latest.max(now);
        self.policy.state(now);
        input(self);
        while let Some(id) = self.driver.next_to_wake(&mut self.policy) {
            // Any other call that is woken was waiting for permits.
            if let Some(place) = self.arrivals.iter().position(|(_, waiter)| *waiter == id) {
                assert!(place == 0 || place == self.arrivals.len() - 1, "the queue is served out of order");
                self.arrivals.remove(place);
                self.calls.get_mut(&id).unwrap().was_served = true;
            }
            if std::mem::take(&mut self.declines_next) {
                self.cancel(id);
            } else {
                self.give(id, |call, policy| call.poll(policy, now));
            }
        }
        assert_eq!(self.driver.first(), self.arrivals.first().map(|(_, id)| id));
        if self.uses_fast_path {
            self.batch = Batch::new(self.policy.fast_path(now));
        } else {
            self.policy.state(now);
        }
        self.take_events();
    }

    /// Books a step. `reported` is the attempt whose outcome led to it, or 0.
    fn follow(&mut self, id: usize, step: Step, reported: u32) {
        let now = self.latest;
        let events = self.take_events();
        let active = self.calls.get_mut(&id).unwrap();
        if let Step::Answered(_) = step {
            active.is_answered = true;
            active.running.retain(|number, _| *number == reported);
            // A probe is settled at its answer.
            active.running.values_mut().for_each(|holding| holding.probe_of = None);
        } else {
            active.running.remove(&reported);
        }
        let ActiveCall { began, deadline, not_before, was_served, options, ref call, .. } = self.calls[&id];
        assert_eq!(call.is_over(), matches!(step, Step::End(_)));
        self.seen.push(Seen::Step(id, step, call.wake_at()));
        for event in events {
            if let Event::Retry { delay, .. } = event {
                let cap = self.policy.settings().retry.as_ref().unwrap().max_wait_duration;
                let server_wait = not_before - now;
                let longest = cap.unwrap_or(Nanos::NEVER).max(server_wait + Nanos(server_wait.0 / 5));
                assert!(delay <= longest || not_before == Nanos::NEVER, "{delay} is over the cap");
            }
        }
        if let Step::Start(attempt) = step {
            assert!(now >= not_before, "an attempt starts before the server's wait is over");
            assert!(now < deadline || now == Nanos::NEVER, "an attempt starts past the deadline");
            assert!(attempt.expires_at <= deadline && call.wake_at() <= attempt.expires_at);
        }
        let place = (rank(options.priority), id);
        if step != Step::Queue {
            self.arrivals.retain(|other| *other != place);
        } else if !self.arrivals.contains(&place) {
            self.arrivals.insert(self.arrivals.partition_point(|(other, _)| *other <= place.0), place);
        }
        let holding = matches!(step, Step::Start(_)).then(|| self.admit(began, options.priority, was_served));
        let active = self.calls.get_mut(&id).unwrap();
        match step {
            Step::Start(attempt) => {
                active.was_served = false;
                assert!(active.running.insert(attempt.number, holding.unwrap()).is_none());
                assert!(active.running.len() <= 2);
            }
            Step::Wait | Step::Answered(_) => assert!(!active.running.is_empty()),
            Step::Sleep | Step::Queue => assert!(active.running.is_empty()),
            Step::TimedOut { attempt, slot, .. } => {
                let holding = active.running.remove(&attempt).unwrap();
                assert!(holding.has_slot == slot.is_some());
                self.timed_out.extend(slot.map(|slot| (slot, now + PATIENCE)));
            }
            Step::End(_) => drop(self.calls.remove(&id)),
        }
    }

    fn take_events(&mut self) -> Vec<Event> {
        let events: Vec<_> = std::iter::from_fn(|| self.policy.poll_event()).collect();
        self.stay += events.iter().filter(|event| event.topic() == Topic::StateChange).count() as u32;
        self.seen.extend(events.iter().copied().map(Seen::Event));
        events
    }

    /// Ends everything that is in flight, and checks that the policy has all its slots and probes back.
    pub fn wind_up(mut self) {
        self.touch(|world| {
            while let Some(id) = world.calls.keys().next().copied() {
                world.cancel(id);
            }
            for (permit, _) in std::mem::take(&mut world.permits) {
                world.policy.record(permit, &Outcome::of(Kind::Cancelled), world.now);
            }
            for (slot, _) in std::mem::take(&mut world.timed_out) {
                world.policy.release(slot);
            }
        });
        self.check_the_books();
    }
}
