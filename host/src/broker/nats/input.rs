//! Finds the stream that a durable route reads, and makes sure that the route would hear its events there.

use std::rc::Rc;

use sandpost_core::{
    route::Subscription,
    subject::Pattern,
    transform::{Transform, intersection},
};

use super::{
    Nats, PlaceError,
    info::{Origin, StreamInfo},
    read::{Size, Which},
};

/// How many mirrors and sources are followed back, since streams can source each other in a ring.
const MOST_ORIGINS_DEEP: u32 = 4;

impl Nats {
    /// None if the host's own stream must first be made to capture the route's subject.
    pub(super) fn find_stream(&self, subscription: &Subscription) -> Result<Option<Rc<StreamInfo>>, PlaceError> {
        if let Some(name) = &subscription.stream {
            let named = self.directory.named(name);
            return named.map(Some).ok_or_else(|| PlaceError::Waits(format!("there is no stream `{name}`")));
        }
        let wanted = &subscription.route.subject;
        let reaches = |theirs: &Pattern| theirs.overlaps(wanted) && !wanted.leaves_alone(theirs.as_str());
        if let Some(stream) = self.directory.destinations().covering(wanted) {
            return Ok(Some(stream));
        }
        let mut streams = self.directory.streams();
        streams.retain(|stream| stream.config.subjects.iter().any(reaches));
        let covers = |stream: &&Rc<StreamInfo>| stream.config.subjects.iter().any(|theirs| theirs.covers(wanted));
        if let Some(stream) = streams.iter().find(covers) {
            return Ok(Some(stream.clone()));
        }
        let own = self.directory.named(&self.names.events_stream());
        if let Some(stream) = streams.iter().chain(&own).find(|stream| !self.is_own_events_stream(stream)) {
            let name = &stream.config.name;
            return Err(PlaceError::Refused(format!(
                "stream `{name}` ({}) covers only part of `{wanted}`; widen the stream, narrow the route's `subject`, \
                 or set `stream = \"{name}\"` to read just that part",
                list(&stream.config.subjects)
            )));
        }
        self.check_free_to_capture(wanted).map(|()| None)
    }

    pub(super) fn is_own_events_stream(&self, stream: &StreamInfo) -> bool {
        stream.config.name == self.names.events_stream() && stream.config.description == self.signature()
    }

    /// Whether a durable route's events are being stored, though it may not be reading them yet.
    pub fn captures(&self, subscription: &Subscription) -> bool {
        matches!(self.find_stream(subscription), Ok(Some(_)))
    }

    fn check_free_to_capture(&self, wanted: &Pattern) -> Result<(), PlaceError> {
        if wanted.overlaps(&Pattern::trusted(self.names.subject("work.>"))) {
            return Err(PlaceError::Refused(format!(
                "a stream on `{wanted}` would capture the server's and the host's own subjects; begin `subject` with a literal token"
            )));
        }
        // If the host took the subject, its owner could not make the stream again.
        let own = self.names.events_stream();
        let destinations = self.directory.destinations();
        if let Some(lost) = destinations.lost().iter().find(|lost| lost.stream != own && lost.subject.overlaps(wanted))
        {
            return Err(PlaceError::Waits(format!(
                "stream `{}` no longer captures `{}`; restore it, or send SIGHUP to keep the subject in `{own}`",
                lost.stream, lost.subject
            )));
        }
        for stream in self.directory.streams() {
            let Some(transform) = &stream.config.subject_transform else { continue };
            let mut images = stream.config.subjects.iter().filter_map(|subject| transform.image(subject));
            if images.any(|image| !image.starts_with_wildcard() && image.overlaps(wanted)) {
                let name = &stream.config.name;
                return Err(PlaceError::Waits(format!(
                    "no stream captures `{wanted}`, but the `subject_transform` of stream `{name}` stores events there; \
                     set `stream = \"{name}\"` to read them"
                )));
            }
        }
        Ok(())
    }

    /// A consumer filters by the subject that an event is stored under, and the server takes one that can never match.
    pub(super) async fn check_audible(&self, stream: &StreamInfo, route: &Subscription) -> Result<(), PlaceError> {
        let name = &stream.config.name;
        let wanted = &route.route.subject;
        if route.stream.is_none() {
            let Some(transform) = &stream.config.subject_transform else { return Ok(()) };
            let Some(image) = transform.image(wanted).filter(|image| !wanted.covers(image)) else { return Ok(()) };
            return Err(PlaceError::Waits(format!(
                "the `subject_transform` of stream `{name}` stores events under `{image}`, where `{wanted}` would miss \
                 them; set `stream = \"{name}\"`, and `subject` to the stored form"
            )));
        }
        let stored = self.stored_subjects(stream, 0);
        if stored.iter().any(|subject| subject.overlaps(wanted)) {
            return Ok(());
        }
        // It may hold events from before its subjects were changed.
        match self.api.message(name, Which::Next(wanted.as_str(), 1), Size::Any).await? {
            Some(_) => Ok(()),
            None => Err(PlaceError::Waits(format!(
                "stream `{name}` stores nothing under `{wanted}`, only under {}; correct `subject` or `stream`",
                list(&stored)
            ))),
        }
    }

    /// Patterns that cover all that the stream can come to hold.
    fn stored_subjects(&self, stream: &StreamInfo, depth: u32) -> Vec<Pattern> {
        let mut arriving = stream.config.subjects.clone();
        arriving.extend(stream.config.origins().flat_map(|origin| self.taken_from(origin, depth)));
        match &stream.config.subject_transform {
            Some(transform) => arriving.iter().flat_map(|subject| transform.stored(subject)).collect(),
            None => arriving,
        }
    }

    fn taken_from(&self, origin: &Origin, depth: u32) -> Vec<Pattern> {
        let is_visible = origin.external.is_none() && depth < MOST_ORIGINS_DEEP;
        let offered = match self.directory.named(&origin.name).filter(|_| is_visible) {
            Some(stream) => self.stored_subjects(&stream, depth + 1),
            None => vec![Pattern::trusted(">")],
        };
        // An origin's transforms are its filters too.
        let take = |subject: &Pattern| match &origin.subject_transforms[..] {
            [] => Vec::from_iter(intersection(subject, &origin.filter())),
            transforms => transforms.iter().filter_map(|transform: &Transform| transform.image(subject)).collect(),
        };
        offered.iter().flat_map(take).collect()
    }
}

fn list(subjects: &[Pattern]) -> String {
    const SHOWN: usize = 8;
    let shown: Vec<_> = subjects.iter().take(SHOWN).map(Pattern::as_str).collect();
    shown.join(", ") + if subjects.len() > SHOWN { ", …" } else { "" }
}
