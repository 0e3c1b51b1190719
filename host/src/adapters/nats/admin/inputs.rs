//! Finds the stream that captures a route's subject.

use std::rc::Rc;

use sandpost_core::{route::Subscription, subject::Pattern};

use super::{Admin, ProvisionError};
use crate::adapters::nats::client::{Client, info::StreamInfo};

pub struct Inputs<'a> {
    pub(super) admin: &'a Admin,
    pub(super) client: &'a Client,
}

impl Inputs<'_> {
    /// The stream that a durable route reads. None if the deployment's events stream must first capture the subject.
    pub fn find_stream(&self, subscription: &Subscription) -> Result<Option<Rc<StreamInfo>>, ProvisionError> {
        if let Some(name) = &subscription.stream {
            let named = self.client.directory.named(name);
            return named.map(Some).ok_or_else(|| ProvisionError::Blocked(format!("there is no stream `{name}`")));
        }
        let wanted = &subscription.route.subject;
        if let Some(stream) = self.client.directory.destinations().covering(wanted) {
            return Ok(Some(stream));
        }
        let mut streams = self.client.directory.streams();
        streams.retain(|stream| stream.config.overlaps(wanted));
        let covers = |stream: &&Rc<StreamInfo>| stream.config.subjects.iter().any(|theirs| theirs.covers(wanted));
        if let Some(stream) = streams.iter().find(covers) {
            return Ok(Some(stream.clone()));
        }
        let own = self.client.directory.named(&self.client.names.events_stream());
        if let Some(stream) = streams.iter().chain(&own).find(|stream| !self.admin.events_stream().is(stream)) {
            let name = &stream.config.name;
            return Err(ProvisionError::Refused(format!(
                "stream `{name}` ({}) covers only part of `{wanted}`; widen the stream, narrow the route's `subject`, \
                 or set `stream = \"{name}\"` to read just that part",
                list(&stream.config.subjects)
            )));
        }
        self.check_free_to_capture(wanted).map(|()| None)
    }

    /// Whether a durable route's events are being stored, even if the route is not reading them yet.
    pub fn is_captured(&self, subscription: &Subscription) -> bool {
        matches!(self.find_stream(subscription), Ok(Some(_)))
    }

    /// The streams whose acks would reach a requester before a core route's reply does.
    pub fn streams_capturing(&self, subject: &Pattern) -> Vec<String> {
        let mut streams = self.client.directory.streams();
        streams.retain(|stream| !stream.config.no_ack && stream.config.overlaps(subject));
        streams.iter().map(|stream| stream.config.name.clone()).collect()
    }

    fn check_free_to_capture(&self, wanted: &Pattern) -> Result<(), ProvisionError> {
        if wanted.overlaps(&Pattern::trusted(self.client.names.subject("work.>"))) {
            return Err(ProvisionError::Refused(format!(
                "a stream on `{wanted}` would capture the server's and the host's own subjects; begin `subject` with a literal token"
            )));
        }
        // If the host took a deleted stream's subject, the owner could not create that stream again.
        let own = self.client.names.events_stream();
        let destinations = self.client.directory.destinations();
        if let Some(lost) = destinations.lost().iter().find(|lost| lost.stream != own && lost.subject.overlaps(wanted))
        {
            return Err(ProvisionError::Blocked(format!(
                "stream `{}` no longer captures `{}`; restore it, or send SIGHUP to keep the subject in `{own}`",
                lost.stream, lost.subject
            )));
        }
        for stream in self.client.directory.streams() {
            let Some(transform) = &stream.config.subject_transform else { continue };
            let mut images = stream.config.subjects.iter().filter_map(|subject| transform.image(subject));
            if images.any(|image| !image.starts_with_wildcard() && image.overlaps(wanted)) {
                let name = &stream.config.name;
                return Err(ProvisionError::Blocked(format!(
                    "no stream captures `{wanted}`, but the `subject_transform` of stream `{name}` stores events there; \
                     set `stream = \"{name}\"` to read them"
                )));
            }
        }
        Ok(())
    }
}

/// Subjects for an error message, cut short if there are many.
pub(super) fn list(subjects: &[Pattern]) -> String {
    const SHOWN: usize = 8;
    let shown: Vec<_> = subjects.iter().take(SHOWN).map(Pattern::as_str).collect();
    shown.join(", ") + if subjects.len() > SHOWN { ", …" } else { "" }
}
