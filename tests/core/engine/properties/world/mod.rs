//! A host with many calls in flight. It keeps its own books, and checks the policy against them.

mod books;

use std::collections::BTreeMap;

use proptest::sample::Index;
use tripline::{
    Call, CallOptions, Counters, Ending, Event, Histogram, Kind, Lane, Lingering, Nanos, Outcome, Pass,
    Permit, Place, Policy, Queue, Refusal, Snapshot, Step, Terms, Topic, Usage, ValidSettings,
};

use super::inputs::Input;
use crate::host::{FAILURE, read};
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

struct OpenLane {
    lane: Lane,
    terms: Terms,
    usage: Usage,
    durations: Histogram,
}

impl OpenLane {
    fn hand_over(&self, policy: &mut Policy) {
        policy.absorb_usage(self.terms.generation, self.usage);
        policy.absorb_durations(&self.durations);
    }
}

struct Flight {
    call: Call,
    /// Until the policy hears of the call.
    pass: Option<Pass>,
    began: Nanos,
    not_before: Nanos,
    place: Option<Place>,
    running: BTreeMap<u32, Holding>,
}

pub struct World {
    policy: Policy,
    /// The host's clock, which may run backwards.
    now: Nanos,
    /// The latest time that the policy has been told.
    latest: Nanos,
    flights: BTreeMap<usize, Flight>,
    calls_begun: usize,
    queue: Queue<usize>,
    arrivals: Vec<usize>,
    declines_next: bool,
    permits: Vec<(Permit, Holding)>,
    /// With the time until which each holds its slot.
    lingering: Vec<(Lingering, Nanos)>,
    /// Counts the breaker's stays in a state.
    stay: u32,
    /// The most that any settings of this run have allowed.
    most_probes: u32,
    uses_lanes: bool,
    lane: Option<OpenLane>,
    pub absorbed: usize,
    pub seen: Vec<Seen>,
}

fn pick<T>(which: &Index, items: impl Iterator<Item = T>) -> Option<T> {
    let mut items: Vec<T> = items.collect();
    (!items.is_empty()).then(|| items.swap_remove(which.index(items.len())))
}

impl World {
    pub fn run(settings: ValidSettings, origin: Nanos, inputs: &[Input], uses_lanes: bool) -> Self {
        let mut world = Self {
            most_probes: probes_allowed(&settings),
            policy: Policy::new(settings, origin.0, origin),
            now: origin,
            latest: origin,
            flights: BTreeMap::new(),
            calls_begun: 0,
            queue: Queue::default(),
            arrivals: Vec::new(),
            declines_next: false,
            permits: Vec::new(),
            lingering: Vec::new(),
            stay: 0,
            uses_lanes,
            lane: None,
            absorbed: 0,
            seen: Vec::new(),
        };
        // A listener for successes would close every lane.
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
            Input::Finish(which, outcome) => {
                let attempts = self.flights.iter().flat_map(|(id, f)| f.running.keys().map(|n| (*id, *n)));
                if let Some((id, attempt)) = pick(which, attempts) {
                    self.finish(id, attempt, outcome);
                }
            }
            Input::FinishAgain(which) | Input::Poll(which) | Input::Cancel(which) | Input::Expire(which) => {
                let Some(id) = pick(which, self.flights.keys().copied()) else { return };
                let flight = &self.flights[&id];
                let ended = (0..=flight.call.attempts()).rfind(|number| !flight.running.contains_key(number));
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
                    let holding = world.admit(world.latest, false);
                    world.permits.push((permit, holding));
                }
            }),
            Input::Record(which, outcome) if !self.permits.is_empty() => self.touch(|world| {
                let (permit, _) = world.permits.remove(which.index(world.permits.len()));
                world.policy.record(permit, outcome, now);
            }),
            Input::Release(which) if !self.lingering.is_empty() => self.touch(|world| {
                let (lingering, until) = which.get_mut(&mut world.lingering);
                *until = Nanos::ZERO;
                world.policy.release(*lingering);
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
        let (id, now, began) = (self.calls_begun, self.now, self.latest.max(self.now));
        self.calls_begun += 1;
        let flight = |call, pass| Flight {
            call,
            pass,
            began,
            not_before: began,
            place: None,
            running: BTreeMap::new(),
        };
        if let Some(pass) = self.begin_in_lane(options) {
            self.flights.insert(id, flight(pass.into_call(self.policy.settings(), options), Some(pass)));
            self.latest = now;
            return self.follow(id, Step::Start(pass.attempt()), false);
        }
        self.touch(|world| {
            let mut call = Call::new(&mut world.policy, options, now);
            let step = call.poll(&mut world.policy, now);
            world.flights.insert(id, flight(call, None));
            world.follow(id, step, false);
        });
    }

    fn begin_in_lane(&mut self, options: CallOptions) -> Option<Pass> {
        let OpenLane { lane, terms, usage, .. } = self.lane.as_mut()?;
        let permits = lane.permits.map_or(0, |_| u64::from(options.permits));
        let has_room = lane.slots.is_none_or(|free| usage.slots < free.into())
            && lane.permits.is_none_or(|left| usage.permits < left && usage.permits + permits <= left);
        let pass = terms.begin(&options, self.now).filter(|_| has_room)?;
        usage.calls += 1;
        usage.permits += permits;
        usage.slots += i64::from(terms.has_slots);
        Some(pass)
    }

    fn finish(&mut self, id: usize, attempt: u32, outcome: &Outcome) {
        let (now, flight) = (self.now, self.flights.get_mut(&id).unwrap());
        flight.running.remove(&attempt);
        if let Some(wait) = outcome.hints.retry_after {
            flight.not_before = flight.not_before.max(self.latest.max(now) + wait);
        }
        if let Some(OpenLane { terms, usage, durations, .. }) = &mut self.lane
            && outcome.is_routine(|| &**self.policy.settings())
            && let Some(duration) = flight.pass.and_then(|pass| terms.absorbs(&pass, now))
        {
            durations.observe(duration);
            usage.successes += 1;
            usage.slots -= i64::from(terms.has_slots);
            self.absorbed += 1;
            self.latest = now;
            self.flights.remove(&id);
            return self.seen.push(Seen::Step(id, Step::End(Ending::Served), Nanos::NEVER));
        }
        self.drive(id, |call, policy| call.finish(policy, attempt, outcome, now));
    }

    fn cancel(&mut self, id: usize) {
        self.leave_queue(id);
        let mut call = self.flights.remove(&id).unwrap().call;
        // The second time must do nothing.
        for _ in 0..2 {
            call.cancel(&mut self.policy, self.now);
        }
    }

    fn wake(&mut self) {
        let soonest = |world: &Self| world.flights.iter().map(|(id, f)| (f.call.wake_at(), *id)).min();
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
        self.flights.get_mut(&id).unwrap().pass = None;
        self.touch(|world| {
            let step = input(&mut world.flights.get_mut(&id).unwrap().call, &mut world.policy);
            world.follow(id, step, false);
        });
    }

    /// Does what a host owes the policy around every input.
    fn touch(&mut self, input: impl FnOnce(&mut Self)) {
        if let Some(lane) = self.lane.take() {
            lane.hand_over(&mut self.policy);
        }
        self.latest = self.latest.max(self.now);
        input(self);
        while let Some((id, slot)) = self.queue.serve(&mut self.policy, self.now) {
            assert_eq!(id, self.arrivals[0], "the queue is served out of order");
            let call = &mut self.flights.get_mut(&id).unwrap().call;
            if std::mem::take(&mut self.declines_next) {
                call.decline(&mut self.policy, slot);
                self.cancel(id);
            } else {
                let unasked = match self.policy.handover(self.latest).filter(|_| self.uses_lanes) {
                    Some(generation) => {
                        call.accept_unasked(generation, self.policy.settings(), slot, self.latest)
                    }
                    None => Err(slot),
                };
                let step =
                    unasked.map_or_else(|slot| call.accept(&mut self.policy, slot, self.now), Step::Start);
                self.follow(id, step, true);
            }
        }
        assert_eq!(self.queue.front(), self.arrivals.first());
        if self.uses_lanes {
            self.lane = self.policy.lane(self.now).map(|lane| OpenLane {
                lane,
                terms: lane.terms(self.policy.settings()),
                usage: Usage::default(),
                durations: Histogram::default(),
            });
        } else {
            self.policy.state(self.now);
        }
        self.take_events();
    }

    fn follow(&mut self, id: usize, step: Step, was_served: bool) {
        let (now, events) = (self.latest, self.take_events());
        let Flight { began, not_before, ref call, .. } = self.flights[&id];
        assert_eq!(call.is_over(), matches!(step, Step::End(_)));
        self.seen.push(Seen::Step(id, step, call.wake_at()));
        for event in events {
            if let Event::Retry { delay, .. } = event {
                let cap = self.policy.settings().retry.as_ref().unwrap().max_wait_duration;
                assert!(
                    delay <= cap.unwrap_or(Nanos::NEVER).max(not_before - now),
                    "{delay} is over the cap"
                );
            }
        }
        if let Step::Start(attempt) = step {
            assert!(now >= not_before, "an attempt starts before the server's wait is over");
            assert!(now < call.deadline() || now == Nanos::NEVER, "an attempt starts past the deadline");
            assert!(attempt.expires_at <= call.deadline() && call.wake_at() <= attempt.expires_at);
        }
        if step != Step::Queue {
            self.leave_queue(id);
        }
        let holding = matches!(step, Step::Start(_)).then(|| self.admit(began, was_served));
        let flight = self.flights.get_mut(&id).unwrap();
        match step {
            Step::Start(attempt) => {
                assert!(flight.running.insert(attempt.number, holding.unwrap()).is_none());
                assert!(flight.running.len() <= 2);
            }
            Step::Wait => assert!(!flight.running.is_empty()),
            Step::Sleep => assert!(flight.running.is_empty()),
            Step::Queue if flight.place.is_some() => {}
            Step::Queue => {
                flight.place = Some(self.queue.join(id));
                self.arrivals.push(id);
            }
            Step::TimedOut { attempt, lingering, .. } => {
                assert_eq!(flight.running.remove(&attempt).unwrap().has_slot, lingering.is_some());
                self.lingering.extend(lingering.map(|lingering| (lingering, now + PATIENCE)));
            }
            Step::End(_) => drop(self.flights.remove(&id)),
        }
    }

    fn leave_queue(&mut self, id: usize) {
        if let Some(place) = self.flights.get_mut(&id).unwrap().place.take() {
            assert!(self.queue.leave(place).is_none_or(|waiter| waiter == id));
            self.arrivals.retain(|waiter| *waiter != id);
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
            while let Some(id) = world.flights.keys().next().copied() {
                world.cancel(id);
            }
            for (permit, _) in std::mem::take(&mut world.permits) {
                world.policy.record(permit, &Outcome::of(Kind::Cancelled), world.now);
            }
            for (lingering, _) in std::mem::take(&mut world.lingering) {
                world.policy.release(lingering);
            }
        });
        self.check_the_books();
    }
}
