//! A host like any other, except that its clock jumps to whatever is due next.

use std::collections::HashMap;

use slotmap::SlotMap;
use tripline::host::{Ending, Step, TimedOutSlot};
use tripline::{Event, Hints, Kind, Nanos, Outcome, Topic};

use super::agenda::{Agenda, CallId, Due, Job, World};
use super::protection::{ActiveCall, Plan, Protection};
use super::recorder::{Fate, Recorder};

/// A call that is still waiting this long after the last one arrived has failed.
const GRACE: Nanos = Nanos::from_secs(3_600);

struct Caller {
    call: ActiveCall,
    arrived: Nanos,
    /// The wake-up on the agenda that is still wanted.
    alarm: Nanos,
}

struct Host<'a, W> {
    world: W,
    recorder: &'a mut Recorder,
    protection: Protection,
    agenda: Agenda,
    callers: SlotMap<CallId, Caller>,
    /// The slots of attempts that timed out and were left running.
    timed_out: HashMap<Job, TimedOutSlot>,
    now: Nanos,
}

/// Plays every call of `world` through a policy. `on_progress` is given the share of the time that has passed.
pub fn play(
    world: impl World,
    plan: &Plan,
    seed: u64,
    recorder: &mut Recorder,
    on_progress: &mut dyn FnMut(f64),
) {
    let mut host = Host {
        world,
        recorder,
        protection: Protection::new(plan, seed),
        agenda: Agenda::default(),
        callers: SlotMap::with_key(),
        timed_out: HashMap::new(),
        now: Nanos::ZERO,
    };
    // The report shows the breaker and the bulkhead of the first target.
    let first = &mut host.protection.targets[0].policy;
    first.subscribe([Topic::StateChange]);
    if first.settings().circuit_breaker.is_some() {
        host.recorder.enter(first.state(Nanos::ZERO), Nanos::ZERO);
    }
    host.world.change(Nanos::ZERO, &mut host.agenda);
    host.agenda.add(host.recorder.step(), Due::Sample);

    while let Some(arrival) = host.world.next_arrival() {
        host.run_until(arrival.at, on_progress);
        host.arrive(arrival.method);
    }
    host.run_until(host.recorder.duration() + GRACE, on_progress);
    for caller in host.callers.values() {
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
                    self.world.free_worker(job, at, &mut self.agenda);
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
                    let snapshot = self.protection.targets[0].policy.snapshot(at);
                    self.recorder.sample(snapshot.max_allowed_concurrent_calls, at);
                    if at < self.recorder.duration() {
                        self.agenda.add(at + self.recorder.step(), Due::Sample);
                        on_progress(at.0 as f64 / self.recorder.duration().0 as f64);
                    }
                }
            }
            self.attend_to_policies();
        }
        self.now = limit;
    }

    fn arrive(&mut self, method: &str) {
        let call = self.protection.begin(method, self.now);
        let id = self.callers.insert(Caller { call, arrived: self.now, alarm: Nanos::NEVER });
        self.drive(id, None);
        self.attend_to_policies();
    }

    fn wake(&mut self, id: CallId) {
        if let Some(caller) = self.callers.get_mut(id)
            && caller.alarm == self.now
        {
            caller.alarm = Nanos::NEVER;
            self.drive(id, None);
        }
    }

    fn answer(&mut self, job: Job, outcome: &Outcome<'_>) {
        if !self.timed_out.is_empty()
            && let Some(slot) = self.timed_out.remove(&job)
        {
            self.protection.targets[usize::from(job.target)].policy.release(slot);
        }
        self.drive(job.call, Some((job.attempt, outcome)));
    }

    /// Gives a call an attempt's outcome or else a poll, unless it has ended, and carries out the next step.
    fn drive(&mut self, id: CallId, answer: Option<(u32, &Outcome<'_>)>) {
        let Some(caller) = self.callers.get_mut(id) else { return };
        let step = self.protection.advance(id, &mut caller.call, answer, self.now);
        let target = caller.call.target();
        let job = |attempt| Job { call: id, attempt, target: target as u8 };
        let mut answered_at = Nanos::NEVER;
        match step {
            Step::Start(attempt) => {
                self.recorder.count_attempt(target, self.now);
                answered_at = self.world.send(job(attempt.number), self.now, &mut self.agenda);
            }
            Step::TimedOut { abort: true, slot: Some(slot), .. } => {
                self.protection.targets[target].policy.release(slot)
            }
            Step::TimedOut { attempt, slot: Some(slot), .. } => {
                self.timed_out.insert(job(attempt), slot);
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
                self.callers.remove(id);
                return;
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

    fn attend_to_policies(&mut self) {
        while let Some(id) = self.protection.next_to_wake() {
            self.drive(id, None);
        }
        while let Some(event) = self.protection.targets[0].policy.poll_event() {
            if let Event::StateChange { to, .. } = event {
                self.recorder.enter(to, self.now);
            }
        }
    }
}
