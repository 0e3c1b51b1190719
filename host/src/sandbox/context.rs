//! What the calls of one top-level route share.

use std::sync::Arc;

use sandpost_core::{header::Header, subject::Pattern};

use super::{Scheduler, Unpublished, cores};
use crate::capabilities::Capabilities;

pub struct RouteContext {
    pub scheduler: Scheduler,
    pub(super) capabilities: Capabilities,
    /// The route's own subject, and the header that marks a plugin's request to it.
    reentry: Option<(Pattern, Header)>,
}

impl RouteContext {
    pub fn new(capabilities: Capabilities, unpublished: Unpublished, reentry: Option<(Pattern, Header)>) -> Arc<Self> {
        Arc::new(Self { scheduler: Scheduler::new(cores(), unpublished), capabilities, reentry })
    }

    /// The header to add to a plugin's request, if it is to this very route.
    pub(super) fn reentry_header(&self, subject: &str) -> Option<Header> {
        let (own_subject, header) = self.reentry.as_ref()?;
        own_subject.matches(subject).then(|| header.clone())
    }
}
