//! A host like any other, except that its clock jumps to whatever is due next.

use std::collections::HashMap;

use tripline::http::{Hints, Request};
use tripline::{
    Call, CallOptions, Ending, Event, Kind, Lingering, Nanos, Outcome, Place, Policy, Queue, Step, Topic,
    ValidSettings,
};

use super::agenda::{Agenda, CallId, Due, Job, World};
use super::recorder::{Fate, Recorder};

/// A call that is still waiting this long after the last one arrived has failed.
const GRACE: Nanos = Nanos::from_secs(3_600);

struct Caller {
    call: Call,
    serial: u32,
    arrived: Nanos,
    /// The wake-up on the agenda that is still wanted.
    alarm: Nanos,
    place: Option<Place>,
}

struct Host<'a, W> {
    world: W,
    recorder: &'a mut Recorder,
    policy: Policy,
    options: CallOptions,
    agenda: Agenda,
    callers: Vec<Caller>,
    vacant: Vec<u32>,
    queue: Queue<CallId>,
    /// The slots of attempts that timed out and were left running.
    lingering: HashMap<Job, Lingering>,
    now: Nanos,
}

/// Plays every call of `world` through a policy. `on_progress` is given the share of the time that has passed.
pub fn play(
    world: impl World,
    settings: &ValidSettings,
    seed: u64,
    recorder: &mut Recorder,
    on_progress: &mut dyn FnMut(f64),
) {
    let mut host = Host {
        world,
        recorder,
        policy: Policy::new(settings.clone(), seed, Nanos::ZERO),
        options: CallOptions {
            resend: Some(settings.resend(&Request::new("GET"))),
            ..CallOptions::default()
        },
        agenda: Agenda::default(),
        callers: Vec::new(),
        vacant: Vec::new(),
        queue: Queue::default(),
        lingering: HashMap::new(),
        now: Nanos::ZERO,
    };
    host.policy.subscribe([Topic::StateChange]);
    if settings.circuit_breaker.is_some() {
        host.recorder.enter(host.policy.state(Nanos::ZERO), Nanos::ZERO);
    }
    host.world.change(Nanos::ZERO, &mut host.agenda);
    host.agenda.add(host.recorder.step(), Due::Sample);

    while let Some(at) = host.world.next_arrival() {
        host.run_until(at, on_progress);
        host.arrive();
    }
    host.run_until(host.recorder.duration() + GRACE, on_progress);
    for caller in host.callers.iter().filter(|caller| !caller.call.is_over()) {
        host.recorder.end(Fate::Failed, caller.arrived, host.now);
    }
}

impl<W: World> Host<'_, W> {
    fn run_until(&mut self, limit: Nanos, on_progress: &mut dyn FnMut(f64)) {
        while let Some((at, due)) = self.agenda.next_until(limit) {
            self.now = at;
            match due {
                Due::Wake(id) => self.wake(id),
                Due::Served(job) => {
                    self.recorder.count_served(at);
                    self.world.free_worker(at, &mut self.agenda);
                    self.answer(job, &Outcome::response(200));
                }
                Due::Reply { job, status, retry_after } => {
                    if status == Some(429) {
                        self.recorder.count_throttled(at);
                    }
                    let retry_after = (retry_after > 0).then(|| Nanos::from_secs(retry_after.into()));
                    let outcome = status.map_or(Outcome::of(Kind::Transport), Outcome::response);
                    self.answer(job, &Outcome { hints: Hints { retry_after, ..Hints::NONE }, ..outcome });
                }
                Due::Change => self.world.change(at, &mut self.agenda),
                Due::Sample => {
                    self.recorder.sample(self.policy.snapshot(at).max_allowed_concurrent_calls, at);
                    if at < self.recorder.duration() {
                        self.agenda.add(at + self.recorder.step(), Due::Sample);
                        on_progress(at.0 as f64 / self.recorder.duration().0 as f64);
                    }
                }
            }
            self.attend_to_policy();
        }
        self.now = limit;
    }

    fn arrive(&mut self) {
        let mut call = Call::new(&mut self.policy, self.options, self.now);
        let step = call.poll(&mut self.policy, self.now);
        let mut caller = Caller { call, serial: 0, arrived: self.now, alarm: Nanos::NEVER, place: None };
        let index = self.vacant.pop().unwrap_or(self.callers.len() as u32);
        match self.callers.get_mut(index as usize) {
            Some(previous) => {
                caller.serial = previous.serial;
                *previous = caller;
            }
            None => self.callers.push(caller),
        }
        self.follow(CallId { index, serial: self.callers[index as usize].serial }, step);
        self.attend_to_policy();
    }

    fn wake(&mut self, id: CallId) {
        let caller = &mut self.callers[id.index as usize];
        if caller.serial == id.serial && caller.alarm == self.now {
            caller.alarm = Nanos::NEVER;
            let step = caller.call.poll(&mut self.policy, self.now);
            self.follow(id, step);
        }
    }

    fn answer(&mut self, job: Job, outcome: &Outcome<'_>) {
        if !self.lingering.is_empty()
            && let Some(slot) = self.lingering.remove(&job)
        {
            self.policy.release(slot);
        }
        let caller = &mut self.callers[job.call.index as usize];
        if caller.serial == job.call.serial {
            let step = caller.call.finish(&mut self.policy, job.attempt, outcome, self.now);
            self.follow(job.call, step);
        }
    }

    fn follow(&mut self, id: CallId, step: Step) {
        let caller = &mut self.callers[id.index as usize];
        if step == Step::Queue {
            caller.place.get_or_insert_with(|| self.queue.join(id));
        } else if let Some(place) = caller.place.take() {
            self.queue.leave(place);
        }
        let mut answered_at = Nanos::NEVER;
        match step {
            Step::Start(attempt) => {
                self.recorder.count_attempt(self.now);
                let job = Job { call: id, attempt: attempt.number };
                answered_at = self.world.send(job, self.now, &mut self.agenda);
            }
            Step::TimedOut { abort: true, lingering: Some(slot), .. } => self.policy.release(slot),
            Step::TimedOut { attempt, lingering: Some(slot), .. } => {
                self.lingering.insert(Job { call: id, attempt }, slot);
            }
            Step::End(ending) => {
                let fate = match ending {
                    Ending::Served => Fate::Succeeded,
                    Ending::Failed(failure) if failure.code.is_refusal() && failure.attempts == 0 => {
                        Fate::Refused
                    }
                    _ => Fate::Failed,
                };
                self.recorder.end(fate, caller.arrived, self.now);
                caller.serial = caller.serial.wrapping_add(1);
                return self.vacant.push(id.index);
            }
            _ => {}
        }
        // Most attempts are known to be answered before their timeout, which then needs no entry.
        let wake_at = caller.call.wake_at();
        if wake_at < answered_at && wake_at != caller.alarm {
            caller.alarm = wake_at;
            self.agenda.add(wake_at, Due::Wake(id));
        }
    }

    fn attend_to_policy(&mut self) {
        while let Some((id, slot)) = self.queue.serve(&mut self.policy, self.now) {
            let caller = &mut self.callers[id.index as usize];
            caller.place = None;
            let step = caller.call.accept(&mut self.policy, slot, self.now);
            self.follow(id, step);
        }
        while let Some(Event::StateChange { to, .. }) = self.policy.poll_event() {
            self.recorder.enter(to, self.now);
        }
    }
}
