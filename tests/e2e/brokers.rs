//! Plays one table of events on the memory broker, core NATS or JetStream, and compares what comes of each.

use sandpost_tests::{Bus, Message, Project, Rig, Server, until};

use crate::cast::{self, seen, sorted};

const FAILED: &str = "sandpost.shop.failed.";

/// Makes a test of each function for every broker, or for those listed in brackets.
macro_rules! on_brokers {
    ([$($module:ident: $broker:ident),+] $tests:tt) => {
        $(mod $module { $crate::brokers::on_brokers!(@one $broker $tests); })+
    };
    (@one $broker:ident [$($test:ident),+ $(,)?]) => {
        $(#[tokio::test]
        async fn $test() {
            super::$test($crate::brokers::Broker::$broker).await
        })+
    };
    ($($test:ident),+ $(,)?) => {
        $crate::brokers::on_brokers!([memory: Memory, core: Core, jetstream: JetStream] [$($test),+]);
    };
}
pub(crate) use on_brokers;

#[derive(Clone, Copy, PartialEq)]
pub enum Broker {
    Memory,
    Core,
    JetStream,
}

/// An event and what must come of it, in any order: `NAME` for a post to `out.NAME`, `extra` for one to that
/// subject, and `failed:ROUTE:KIND` for a failure.
pub type Case<'a> = (Message, &'a str);

pub struct Played {
    /// What came of each case.
    posts: Vec<Vec<Message>>,
    pub log: String,
}

impl Played {
    /// The one message that came of a case.
    pub fn only(&self, case: usize) -> &Message {
        let [message] = &self.posts[case][..] else { panic!("case {case} gave {:?}", self.posts[case]) };
        message
    }

    /// What a case posted to `out.NAME`.
    pub fn post(&self, case: usize, name: &str) -> &Message {
        self.posts[case].iter().find(|message| label(message) == name).unwrap()
    }

    pub fn error(&self, case: usize) -> &str {
        self.failure(case).header("Sandpost-Error").unwrap()
    }

    pub fn failure(&self, case: usize) -> &Message {
        self.posts[case].iter().find(|message| message.subject.starts_with(FAILED)).unwrap()
    }

    pub fn calls(&self) -> Vec<&str> {
        cast::calls(&self.log)
    }
}

impl Broker {
    /// Like [`cast::cast`], and each top-level route may post under `out.` and has this broker's delivery.
    /// It makes one attempt unless the manifest speaks of `retry`.
    pub fn cast(self, routes: &str, handlers: &str, interceptors: &str) -> Project {
        let delivery = match self {
            Self::Core => "delivery = 'core'",
            _ if routes.contains("retry") => "",
            _ => "retry.attempts = 1",
        };
        let adapt = |line: &str| match line.trim().strip_prefix("[route.") {
            Some(path) if !path.contains('.') => format!("{line}\nemits = ['out.>']\n{delivery}\n"),
            _ => format!("{line}\n"),
        };
        cast::cast(&routes.lines().map(adapt).collect::<String>(), handlers, interceptors)
    }

    /// Sends the events, and asserts that exactly the expected messages come of each.
    pub async fn play(self, project: &Project, cases: &[Case<'_>]) -> Played {
        let numbered = |(number, (event, _)): (usize, &Case)| event.clone().with_header("Case", &number.to_string());
        let events: Vec<Message> = cases.iter().enumerate().map(numbered).collect();
        let expected: usize = cases.iter().map(|(_, labels)| labels.split_whitespace().count()).sum();
        let (messages, log) = match self {
            Self::Memory => pipe(project, &events).await,
            Self::Core | Self::JetStream => self.serve(project, events, expected).await,
        };
        let mut posts = vec![Vec::new(); cases.len()];
        messages.into_iter().for_each(|message| posts[case_of(&message)].push(message));
        for ((event, labels), posts) in cases.iter().zip(&posts) {
            let (found, wanted) = (sorted(posts.iter().map(label)), sorted(labels.split_whitespace()));
            assert_eq!(found, wanted, "for {event:?}\ngot {posts:#?}\n{log}");
        }
        Played { posts, log }
    }

    async fn serve(self, project: &Project, events: Vec<Message>, expected: usize) -> (Vec<Message>, String) {
        let server = Server::start().await;
        let (bus, mut host) = (server.bus().await, project.sandpost(&["run"]).on(&server).spawn().ready().await);
        // Unlike a stream, a subscription shows an output that was posted twice.
        let mut subscription = bus.subscribe_all(&["out.>", "extra", &format!("{FAILED}>")]).await;
        let mut messages = Vec::new();
        if self == Self::Core {
            for event in events {
                bus.send(event).await;
            }
            messages = subscription.take(expected).await;
        } else {
            for event in events {
                // No stream answers for a subject that is outside every route.
                bus.try_request(event).await.ok();
            }
            wait_until_idle(&bus).await;
        }
        host.stop().await;
        messages.extend(subscription.rest(&bus).await);
        (messages, host.log())
    }
}

/// Waits until the host's own streams owe nothing. Work passes both ways between them, hence the third look.
pub async fn wait_until_idle(bus: &Bus) {
    let is_empty = async |stream: &str| bus.count(stream).await == 0;
    let is_idle = async || is_empty(Rig::EVENTS).await && is_empty("shop-work").await && is_empty(Rig::EVENTS).await;
    until("the host to run out of work", is_idle).await;
}

async fn pipe(project: &Project, events: &[Message]) -> (Vec<Message>, String) {
    let output = project.pipe(events).await;
    let messages = output.messages();
    let any_failed = messages.iter().any(|message| message.subject.starts_with(FAILED));
    (messages, output.exits(any_failed.into()).stderr)
}

fn label(message: &Message) -> String {
    match message.subject.strip_prefix(FAILED) {
        Some(route) => format!("failed:{route}:{}", message.header("Sandpost-Error-Kind").unwrap_or_default()),
        None => message.subject.trim_start_matches("out.").to_owned(),
    }
}

/// Failed entries and echoes keep the event's headers, and reports list them.
fn case_of(message: &Message) -> usize {
    let number = |message: &Message| message.header("Case").map(|number| number.parse().unwrap());
    number(message).or_else(|| number(&seen(message))).unwrap()
}
