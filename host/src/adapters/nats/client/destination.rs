//! Where an output goes, and so how it is confirmed.
//!
//! That no stream captures a subject does not always make core NATS right for it. If a durable route reads it, or a
//! stream captured it until a moment ago, an output that went unconfirmed would be lost.

use std::rc::Rc;

use sandpost_core::{
    manifest::Manifest,
    route::DeliveryMode,
    subject::{Pattern, PatternMap},
    transform::intersection,
};

use super::info::StreamInfo;

#[derive(Clone)]
pub enum Destination {
    Stream(Rc<StreamInfo>),
    /// A stream that must ack though the host does not see it, such as one in another domain that a route mirrors.
    SomeStream,
    /// The output belongs in a stream, and none would ack it. The text says why.
    Missing(Rc<str>),
    /// A stream that has been down since the host started might capture the output. The text names it.
    Unknown(Rc<str>),
    Core,
}

/// A subject that a stream captured while this host was running, and that none captures now.
#[derive(Clone)]
pub struct LostSubject {
    pub subject: Pattern,
    pub stream: String,
}

#[derive(Default)]
pub struct Destinations {
    captured: PatternMap<Rc<StreamInfo>>,
    /// What an output that is not captured does instead of going by core NATS.
    uncaptured: PatternMap<(Pattern, Destination)>,
    unseen: Option<Rc<str>>,
    durable_routes: Vec<DurableRoute>,
    /// The subjects that the manifest's routes may publish to.
    emits: Vec<Pattern>,
    lost: Vec<LostSubject>,
}

struct DurableRoute {
    path: String,
    subject: Pattern,
    stream: Option<String>,
}

impl Destinations {
    pub fn of(&self, subject: &str) -> Destination {
        if let Some(stream) = self.capturing(subject) {
            return Destination::Stream(stream);
        }
        let mut found = None;
        self.uncaptured.visit(subject, &mut |(pattern, destination)| {
            if !pattern.leaves_alone(subject) {
                found = Some(destination.clone());
            }
        });
        found.or_else(|| self.unseen.clone().map(Destination::Unknown)).unwrap_or(Destination::Core)
    }

    /// The stream that would ack a publish to `subject`.
    pub fn capturing(&self, subject: &str) -> Option<Rc<StreamInfo>> {
        let mut found = None;
        self.captured.visit(subject, &mut |stream| found = Some(stream.clone()));
        found
    }

    pub fn lost(&self) -> &[LostSubject] {
        &self.lost
    }

    pub fn unseen(&self) -> Option<Rc<str>> {
        self.unseen.clone()
    }

    pub fn set_manifest(&mut self, manifest: &Manifest, streams: &[Rc<StreamInfo>]) {
        let durable = manifest.subscriptions.iter().filter(|route| route.delivery == DeliveryMode::Durable);
        let durable = durable.map(|route| DurableRoute {
            path: route.route.path.clone(),
            subject: route.route.subject.clone(),
            stream: route.stream.clone(),
        });
        self.durable_routes = durable.collect();
        self.emits = manifest.leaves().flat_map(|route| route.emits.iter().cloned()).collect();
        self.emits.sort();
        self.emits.dedup();
        self.index_uncaptured(streams);
    }

    /// `own` names the deployment's events stream, whose subjects are released on purpose and so are not lost.
    pub fn set_streams(
        &mut self,
        before: &[Rc<StreamInfo>],
        now: &[Rc<StreamInfo>],
        own: &str,
        unseen: Option<String>,
    ) {
        self.unseen = unseen.map(Into::into);
        self.captured = PatternMap::default();
        for (stream, subject) in acked_subjects(now) {
            *self.captured.slot(subject) = Some(stream.clone());
        }
        let own_now = now.iter().find(|stream| stream.config.name == own);
        let is_released =
            |stream: &StreamInfo| stream.config.name == own && own_now.is_some_and(|now| now.created == stream.created);
        let mut lost = std::mem::take(&mut self.lost);
        for (stream, subject) in acked_subjects(before).filter(|(stream, _)| !is_released(stream)) {
            lost.push(LostSubject { subject: subject.clone(), stream: stream.config.name.clone() });
        }
        lost.retain(|lost| !self.is_covered(&lost.subject) && self.is_used(&lost.subject));
        lost.sort_by(|a, b| a.subject.cmp(&b.subject));
        lost.dedup_by(|a, b| a.subject == b.subject);
        self.lost = lost;
        self.index_uncaptured(now);
    }

    /// Accepts that the lost subjects are no longer stored, and returns them.
    pub fn forget_lost(&mut self, streams: &[Rc<StreamInfo>]) -> Vec<LostSubject> {
        let lost = std::mem::take(&mut self.lost);
        self.index_uncaptured(streams);
        lost
    }

    /// The stream that would ack every subject of `pattern`.
    pub fn covering(&self, pattern: &Pattern) -> Option<Rc<StreamInfo>> {
        let stream = self.capturing(pattern.as_str())?;
        // The lookup takes a final `>` for one token, which a `*` would match.
        let is_sure = !pattern.as_str().ends_with('>');
        (is_sure || stream.config.subjects.iter().any(|theirs| theirs.covers(pattern))).then_some(stream)
    }

    fn is_covered(&self, subject: &Pattern) -> bool {
        self.covering(subject).is_some()
    }

    /// Other people's streams come and go, so only subjects that the manifest uses are remembered.
    fn is_used(&self, subject: &Pattern) -> bool {
        let mut used = self.emits.iter().chain(self.durable_routes.iter().map(|route| &route.subject));
        used.any(|ours| ours.overlaps(subject) && !ours.leaves_alone(subject.as_str()))
    }

    fn index_uncaptured(&mut self, streams: &[Rc<StreamInfo>]) {
        let mut uncaptured = PatternMap::default();
        let mut add = |subject: Pattern, destination| {
            let slot = uncaptured.slot(&subject);
            *slot = Some((subject, destination));
        };
        for route in &self.durable_routes {
            for (subject, destination) in route.fed_by(streams) {
                add(subject, destination);
            }
        }
        for LostSubject { subject, stream } in &self.lost {
            let why = format!(
                "stream `{stream}` no longer captures `{subject}`; restore it, or send SIGHUP to accept that it is gone"
            );
            add(subject.clone(), Destination::Missing(why.into()));
        }
        self.uncaptured = uncaptured;
    }
}

impl DurableRoute {
    /// The subjects that bring the route events, and where an output to each goes while no known stream captures it.
    fn fed_by(&self, streams: &[Rc<StreamInfo>]) -> Vec<(Pattern, Destination)> {
        let Self { path, subject, stream } = self;
        let why = format!("route `{path}` reads `{subject}`, and no stream acknowledges it (is it gone, or `no_ack`?)");
        let missing = Destination::Missing(why.into());
        let named = stream.as_ref().and_then(|name| streams.iter().find(|stream| stream.config.name == *name));
        let Some(config) = named.map(|stream| &stream.config) else {
            // A leading wildcard says nothing about which subjects the absent stream would capture.
            let is_vague = stream.is_some() && subject.starts_with_wildcard();
            return if is_vague { Vec::new() } else { vec![(subject.clone(), missing)] };
        };
        let own = config.subjects.iter().filter_map(|theirs| Some((intersection(theirs, subject)?, missing.clone())));
        let remote =
            config.origins().filter(|origin| origin.external.is_some() && origin.subject_transforms.is_empty());
        let remote = remote.filter_map(|origin| intersection(&origin.filter(), subject));
        let remote = remote.filter(|read| !read.starts_with_wildcard()).map(|read| (read, Destination::SomeStream));
        own.chain(remote).collect()
    }
}

fn acked_subjects(streams: &[Rc<StreamInfo>]) -> impl Iterator<Item = (&Rc<StreamInfo>, &Pattern)> {
    let acking = streams.iter().filter(|stream| !stream.config.no_ack);
    acking.flat_map(|stream| stream.config.subjects.iter().map(move |subject| (stream, subject)))
}
