//! A proxy in a fleet, for which one of its workers speaks.

use tripline::fleet::{Fleet, Options, Step};

use super::*;

/// The breaker's state after two seconds in which most of the fleet is open. The speaker itself has no calls.
fn state_in_an_outage_of_the_others(calls_a_round: u32) -> State {
    let mut memory = Memory { now: Nanos::from_secs(60), ..Memory::default() };
    let (mut speaker, mut busy) = (worker(BREAKER, 1), worker(BREAKER, 2));
    speaker.join_fleet("attempts".to_owned());
    busy.join_fleet("attempts".to_owned());
    let mut fleet = Fleet::new(Options::new(), 3).unwrap();
    let mut replies = Vec::new();
    while memory.now < Nanos::from_secs(62) {
        match fleet.advance(Ok(std::mem::take(&mut replies)), memory.now) {
            Step::Send(_) => replies.push(format!("tripline/1 n5 s{}\napi v4\n", memory.now.as_millis())),
            Step::Sleep(span) => memory.now += span,
            Step::Visit => {
                (0..calls_a_round).for_each(|_| _ = call(&mut busy, &mut memory, 200));
                busy.take_readings(&mut memory);
                speaker.visit(&mut memory, &mut fleet, "api");
            }
            _ => {}
        }
    }
    let counted = |it: &mut Transaction<'_>| it.policy.counters()[Counter::SuccessfulAttempts];
    assert_eq!(speaker.update(&mut memory, Input::Other, counted), 0);
    snapshot(&mut busy, &mut memory).state
}

#[test]
fn a_proxy_stays_closed_if_the_calls_of_any_of_its_workers_succeed() {
    assert_eq!([0, 5].map(state_in_an_outage_of_the_others), [State::Open, State::Closed]);
}
