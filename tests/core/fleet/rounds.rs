//! One instance that is given each summary by the test: what it takes from it, and what it sends.

use tripline::fleet::{Command, Fleet, Options, Step};
use tripline::{Ask, Nanos, Outcome, Policy, State, ValidSettings};

use crate::{BREAKER, World};

struct Lone {
    fleet: Fleet,
    policy: Policy,
    now: Nanos,
    /// That of the last summary.
    stamp: u64,
}

impl Lone {
    fn new(settings: &str) -> Self {
        let (settings, now) =
            (ValidSettings::read(&serde_json::from_str(settings).unwrap()).unwrap(), Nanos::from_secs(60));
        Self {
            fleet: Fleet::new(Options::new(), 1).unwrap(),
            policy: Policy::new(settings, 1, now),
            now,
            stamp: 0,
        }
    }

    fn limited(limit: u32, period: &str, timeout: &str) -> Self {
        Self::new(&format!(
            r#"{{ "rateLimiter": {{ "limitForPeriod": {limit}, "limitRefreshPeriod": "{period}",
                "timeoutDuration": "{timeout}", "scope": "fleet" }} }}"#
        ))
    }

    /// Runs a round on a new summary of `live` instances, with these fields for the policy.
    fn round(&mut self, live: u32, fields: &str) -> Vec<Command> {
        self.stamp += 1;
        self.round_on(&format!("tripline/1 n{live} s{}\n{}\n", self.stamp, format!("api {fields}").trim()))
    }

    /// Gives what was sent, once the next round is due.
    fn round_on(&mut self, summary: &str) -> Vec<Command> {
        let (mut sent, mut replies) = (Vec::new(), Vec::new());
        loop {
            match self.fleet.advance(Ok(std::mem::take(&mut replies)), self.now) {
                Step::Visit => self.fleet.visit("api", None, &mut self.policy, self.now),
                Step::Send(commands) => {
                    let reply =
                        |command: &Command| if command[0] == "MGET" { summary } else { "" }.to_owned();
                    replies = commands.iter().map(reply).collect();
                    sent.extend(commands);
                }
                Step::Sleep(span) => {
                    self.now += span;
                    return sent;
                }
                Step::Done => return sent,
                _ => {}
            }
        }
    }

    fn ask(&mut self, times: u32) {
        for _ in 0..times {
            if let Ok(permit) =
                self.policy.acquire(Ask { permits: 1, reserve: true, ..Ask::default() }, self.now)
            {
                self.policy.record(permit, &Outcome::success(), self.now);
            }
        }
    }

    fn permits_after(&mut self, seconds: u64) -> i64 {
        self.now += Nanos::from_secs(seconds);
        self.policy.snapshot(self.now).available_permissions.unwrap()
    }
}

/// The arguments of the `SET` whose key holds `name`.
fn set<'a>(sent: &'a [Command], name: &str) -> Option<&'a [String]> {
    sent.iter().find(|command| command[0] == "SET" && command[1].contains(name)).map(|command| &command[2..])
}

fn demand(sent: &[Command]) -> &str {
    set(sent, "report").unwrap()[0].split_whitespace().find(|field| field.starts_with('d')).unwrap_or("d0")
}

#[test]
fn a_newcomer_counts_itself_in_and_takes_its_share_after_three_summaries() {
    let mut lone = Lone::limited(1_000, "1s", "0s");
    lone.round(3, "");
    lone.round(3, "");
    assert_eq!(lone.permits_after(0), 100);
    lone.round(3, "");
    assert_eq!(lone.permits_after(1), 250);
}

#[test]
fn a_share_grows_only_by_its_part_of_what_is_free() {
    // It holds 100 and is owed 400 more. With 200 free and 600 still to be released, a quarter is there.
    for (fields, permits) in [("h800000 e600000", 200), ("h800000", 300), ("h200000", 500), ("h1000000", 100)]
    {
        let mut lone = Lone::limited(1_000, "1s", "0s");
        lone.round(2, "");
        lone.ask(100);
        lone.round(2, "");
        (0..3).for_each(|_| drop(lone.round(2, fields)));
        assert_eq!(lone.permits_after(1), permits, "{fields}");
    }
}

#[test]
fn the_summary_says_what_is_held_above_a_fair_share_and_counts_a_corrupt_override() {
    let mut world = World::new(BREAKER, 1).with_instances(1);
    let key = |name: &str| format!("tripline:{{{}}}:{name}", Options::new().namespace);
    for (name, text) in [("report:a", "tripline/1\napi d250000 h900000\n"), ("override:api", "open")] {
        world.store.index.insert(name.into());
        world.store.texts.insert(key(name), (text.into(), world.now + Nanos::from_secs(60)));
    }
    world.run(500);
    let (summary, _) = &world.store.texts[&key("summary:1")];
    assert!(summary.contains(" x1 ") && summary.ends_with("\napi d250000 h900000 e150000\n"), "{summary}");
}

#[test]
fn demand_is_measured_over_a_second_and_fades_by_halves() {
    let mut lone = Lone::limited(100, "250ms", "0s");
    lone.round(1, "");
    lone.ask(120);
    let each_second: Vec<_> = (0..16).map(|_| demand(&lone.round(1, "")).to_owned()).step_by(4).collect();
    assert_eq!(each_second, ["d300000", "d300000", "d150000", "d75000"]);
}

#[test]
fn turns_that_are_booked_add_to_the_demand() {
    let mut lone = Lone::limited(100, "250ms", "5s");
    (0..4).for_each(|_| drop(lone.round(1, "")));
    lone.ask(300);
    assert_eq!(demand(&lone.round(1, "")), "d1250000");
}

#[test]
fn a_share_below_one_permit_adds_up_whether_or_not_anybody_looks() {
    let joined = || {
        let mut lone = Lone::limited(1, "1s", "0s");
        (0..4).for_each(|_| drop(lone.round(5, "")));
        // An instance that has left keeps its share without rounds.
        lone.fleet.leave();
        lone.round(5, "");
        lone
    };
    let mut watched = joined();
    let permits: Vec<_> = (1..=10).map(|_| watched.permits_after(1)).collect();
    assert_eq!(permits.iter().sum::<i64>(), 2);
    assert_eq!(Vec::from_iter((1..=10).map(|seconds| joined().permits_after(seconds))), permits);
}

#[test]
fn an_override_that_the_store_has_had_is_not_put_back_as_it_expires() {
    for (was_stored, rounds) in [(true, 5), (false, 11)] {
        let mut lone = Lone::new(BREAKER);
        lone.round(1, "");
        let (three_seconds, now) = (Nanos::from_secs(3), lone.now);
        lone.fleet
            .override_for("api", None, &mut lone.policy, State::ForcedOpen, three_seconds, now)
            .unwrap();
        let first = lone.round(1, "");
        let stored =
            set(&first, "override").unwrap()[0].trim_start_matches("tripline/1").trim().to_owned() + " t2750";
        let posts = (1..16).filter(|round| {
            let sent = lone.round(1, if was_stored && *round == 1 { &stored } else { "" });
            set(&sent, "override").is_some()
        });
        assert_eq!(posts.last(), Some(rounds));
    }
}

#[test]
fn an_override_that_has_ended_is_not_taken_from_a_summary_that_lags() {
    let mut lone = Lone::new(BREAKER);
    let states = [(); 4].map(|()| {
        lone.round(1, "s65536 o2 t400");
        lone.policy.state(lone.now)
    });
    assert_eq!(states, [State::ForcedOpen, State::ForcedOpen, State::Closed, State::Closed]);
}

#[test]
fn the_lease_ends_within_a_round_and_is_taken_by_force_after_a_second_of_no_news() {
    let mut lone = Lone::new(BREAKER);
    for round in 0..7 {
        let lease = set(&lone.round_on("tripline/1 n2 s1\n"), "lease").unwrap().join(" ");
        assert_eq!(lease, if round <= 4 { "1 PX 200 NX" } else { "1 PX 200" }, "round {round}");
    }
}
