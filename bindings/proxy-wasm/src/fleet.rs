//! The filter's part in a fleet. One VM speaks for the whole Envoy, from its tick and so off every request's path.
//!
//! A filter can only make HTTP calls. The store's cluster sends a call's body over plain TCP, so each call is a
//! pipeline of Redis commands that ends in `QUIT`, and its response's body is the replies.

use std::cell::RefCell;
use std::rc::{Rc, Weak};

use proxy_wasm::hostcalls;
use proxy_wasm::types::BufferType;
use redis_protocol::resp2::decode::decode;
use redis_protocol::resp2::encode::encode;
use redis_protocol::resp2::types::{OwnedFrame, Resp2Frame};
use tripline::Nanos;
use tripline::fleet::{Command, Fleet, Step};
use tripline::proxy::{FleetConfig, change_entry};

use crate::host::{self, SharedData};
use crate::policies::Policies;
use crate::timers::{self, Alarm, Timer};
use crate::worker_policy::WorkerPolicy;

/// How often a VM that does not speak for the Envoy asks whether it should.
const STANDBY: Nanos = Nanos::from_millis(500);
/// Envoy starts its filters before its clusters. For this long, a store that cannot be reached is tried again.
const STARTUP: Nanos = Nanos::from_secs(2);
const STARTUP_RETRY: Nanos = Nanos::from_millis(50);
/// A VM that is this much younger than the speaker has a newer config, and takes over once it is this old.
const NEWER_BY: Nanos = Nanos::from_secs(1);

thread_local! {
    static MEMBERS: RefCell<Vec<Weak<Member>>> = RefCell::default();
}

/// This VM's side of one fleet. It outlives a reload that leaves the fleet's settings as they are.
pub struct Member {
    config: FleetConfig,
    id: u64,
    created_at: Nanos,
    configs: RefCell<Vec<Weak<Policies>>>,
    /// `None` while another VM speaks for the Envoy.
    speaking: RefCell<Option<Speaking>>,
    timer: RefCell<Option<Timer>>,
}

struct Speaking {
    fleet: Fleet,
    /// The commands that have no replies yet.
    pipeline: Option<Pipeline>,
    has_reached_store: bool,
}

struct Pipeline {
    bytes: Vec<u8>,
    commands: usize,
    /// The token of the HTTP call. `None` while it waits to be sent again.
    token: Option<u32>,
    response: Vec<u8>,
}

/// Adds a config's policies to the fleet.
pub fn join(config: &FleetConfig, policies: &Rc<Policies>) -> Rc<Member> {
    let member = members().into_iter().find(|member| member.config == *config).unwrap_or_else(|| {
        let member = Rc::new(Member {
            config: config.clone(),
            id: host::random(),
            created_at: host::now(),
            configs: RefCell::default(),
            speaking: RefCell::default(),
            timer: RefCell::default(),
        });
        MEMBERS.with_borrow_mut(|members| members.push(Rc::downgrade(&member)));
        member.wake_in(Nanos::ZERO);
        member
    });
    member.configs.borrow_mut().push(Rc::downgrade(policies));
    member
}

fn members() -> Vec<Rc<Member>> {
    MEMBERS.with_borrow_mut(|members| {
        members.retain(|member| member.strong_count() > 0);
        members.iter().filter_map(Weak::upgrade).collect()
    })
}

/// An HTTP call has ended. It is taken up at the next tick: a call made from here would get the same connection,
/// which the store is closing.
pub fn on_reply(token: u32, body_size: usize) {
    for member in members() {
        let mut speaking = member.speaking.borrow_mut();
        if let Some(pipeline) = speaking.as_mut().and_then(|speaking| speaking.pipeline.as_mut())
            && pipeline.token == Some(token)
        {
            if body_size > 0 {
                let body = hostcalls::get_buffer(BufferType::HttpCallResponseBody, 0, body_size);
                pipeline.response = body.ok().flatten().unwrap_or_default();
            }
            member.wake_in(Nanos::ZERO);
        }
    }
}

impl Member {
    fn wake_in(self: &Rc<Self>, span: Nanos) {
        self.timer.replace(Some(Timer::set(host::now() + span, self)));
    }

    fn policies(&self) -> Vec<Rc<WorkerPolicy>> {
        self.configs.borrow_mut().retain(|config| config.strong_count() > 0);
        let mut policies: Vec<_> = self
            .configs
            .borrow()
            .iter()
            .filter_map(Weak::upgrade)
            .flat_map(|config| config.in_force())
            .collect();
        policies.sort_by(|a, b| a.name.cmp(&b.name));
        policies.dedup_by(|a, b| a.name == b.name);
        policies
    }

    /// Takes or renews the right to speak for the Envoy, which passes on if its holder falls silent.
    fn may_speak(&self) -> bool {
        let now = host::now();
        let lease = self.config.options.interval.times(6).max(Nanos::from_secs(2));
        let name =
            format!("tripline/speaker/{}/{}", self.config.store.cluster, self.config.options.namespace);
        change_entry(&mut SharedData, &name, |speaker: &mut (u64, Nanos, Nanos)| {
            let (id, created_at, until) = *speaker;
            let is_newer = self.created_at > created_at + NEWER_BY && now > self.created_at + NEWER_BY;
            let may_speak = id == self.id || now >= until || is_newer;
            if may_speak {
                *speaker = (self.id, self.created_at, now + lease);
            }
            may_speak
        })
    }

    /// Goes on until there is something to wait for.
    fn run(self: &Rc<Self>, root: u32) {
        let mut speaking = self.speaking.borrow_mut();
        if !self.may_speak() {
            *speaking = None;
            return self.wake_in(STANDBY);
        }
        if speaking.is_none() {
            let Ok(fleet) = Fleet::new(self.config.options.clone(), host::random()) else { return };
            *speaking = Some(Speaking { fleet, pipeline: None, has_reached_store: false });
        }
        let Some(speaking) = speaking.as_mut() else { return };

        let mut replies = Ok(Vec::new());
        if let Some(mut pipeline) = speaking.pipeline.take() {
            if pipeline.token.take().is_none() {
                return self.send(root, speaking, pipeline);
            }
            replies = self.read_replies(&std::mem::take(&mut pipeline.response), pipeline.commands);
            speaking.has_reached_store |= replies.is_ok();
            if !speaking.has_reached_store && host::now() < self.created_at + STARTUP {
                speaking.pipeline = Some(pipeline);
                return self.wake_in(STARTUP_RETRY);
            }
        }
        loop {
            let last = std::mem::replace(&mut replies, Ok(Vec::new()));
            let step = match last {
                Ok(replies) => speaking.fleet.advance(Ok(replies), host::now()),
                Err(cause) => speaking.fleet.advance(Err(&cause), host::now()),
            };
            match step {
                Step::Visit => {
                    for policy in self.policies() {
                        policy.update("", |replica, store| {
                            replica.visit(store, &mut speaking.fleet, &policy.name)
                        });
                    }
                }
                Step::Send(commands) => return self.send(root, speaking, self.pipeline(&commands)),
                Step::Sleep(span) => return self.wake_in(span),
                Step::Log(line) => host::log(line.level, &line.text),
                Step::Ready => {}
                Step::Done => return,
            }
        }
    }

    fn pipeline(&self, commands: &[Command]) -> Pipeline {
        let store = &self.config.store;
        let login = store
            .password
            .iter()
            .map(|password| vec!["AUTH".into(), store.username.clone(), password.clone()]);
        let mut bytes = Vec::new();
        for command in login.chain(commands.iter().cloned()).chain([vec!["QUIT".to_owned()]]) {
            let words = command.into_iter().map(|word| OwnedFrame::BulkString(word.into_bytes()));
            let frame = OwnedFrame::Array(words.collect());
            let start = bytes.len();
            bytes.resize(start + frame.encode_len(false), 0);
            // The room was made for this very frame.
            let _ = encode(&mut bytes[start..], &frame, false);
        }
        Pipeline { bytes, commands: commands.len(), token: None, response: Vec::new() }
    }

    /// The timer ends the wait if no response does, as when the cluster is unknown or the root context is removed.
    fn send(self: &Rc<Self>, root: u32, speaking: &mut Speaking, mut pipeline: Pipeline) {
        const NO_CALL: u32 = 0;
        let timeout = speaking.fleet.timeout();
        let headers = vec![(":method", "POST"), (":path", "/"), (":authority", "fleet")];
        host::switch_to(root);
        let cluster = &self.config.store.cluster;
        let token = hostcalls::dispatch_http_call(
            cluster,
            headers,
            Some(&pipeline.bytes),
            Vec::new(),
            timeout.into(),
        );
        pipeline.token = Some(token.unwrap_or(NO_CALL));
        speaking.pipeline = Some(pipeline);
        self.wake_in(if token.is_ok() { timeout + STARTUP_RETRY } else { Nanos::ZERO });
    }

    /// The replies to `commands` commands, as one flat list.
    fn read_replies(&self, mut body: &[u8], commands: usize) -> Result<Vec<String>, String> {
        let logins = usize::from(self.config.store.password.is_some());
        let mut replies = Vec::new();
        for index in 0..logins + commands {
            let Ok(Some((frame, length))) = decode(body) else {
                return Err(format!("no reply from the cluster {}", self.config.store.cluster));
            };
            body = &body[length..];
            flatten(frame, &mut replies)?;
            if index < logins {
                replies.clear();
            }
        }
        Ok(replies)
    }
}

fn flatten(frame: OwnedFrame, replies: &mut Vec<String>) -> Result<(), String> {
    match frame {
        OwnedFrame::Array(frames) => return frames.into_iter().try_for_each(|frame| flatten(frame, replies)),
        OwnedFrame::Error(message) => return Err(message),
        OwnedFrame::SimpleString(bytes) | OwnedFrame::BulkString(bytes) => {
            replies.push(String::from_utf8_lossy(&bytes).into_owned());
        }
        OwnedFrame::Integer(number) => replies.push(number.to_string()),
        OwnedFrame::Null => replies.push(String::new()),
    }
    Ok(())
}

impl Alarm for Member {
    fn ring(self: Rc<Self>) {
        // The SDK gives an HTTP call's response to the context whose callback made the call.
        match timers::ticking_root() {
            Some(root) => self.run(root),
            None => self.wake_in(Nanos::from_millis(1)),
        }
    }
}
