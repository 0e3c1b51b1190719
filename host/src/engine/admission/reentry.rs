//! Tells a request that one of a route's plugins sent to that very route from any other message.

use std::cell::Cell;

use sandpost_core::{
    event::{Event, Post},
    header::{self, Header},
    ids,
    route::Route,
    subject::Pattern,
};

use crate::engine::RouteConfig;

pub struct Reentry {
    subject: Pattern,
    /// It is random, so that a publisher cannot get past `concurrency` by setting the header.
    token: String,
    /// Such a route's requests also come from other hosts, whose tokens this one cannot know.
    may_ask_itself: Cell<bool>,
    max_hops: Cell<u32>,
}

impl Reentry {
    pub fn new(route: &RouteConfig) -> Self {
        let reentry = Self {
            subject: route.subscription().route.subject.clone(),
            token: ids::random(),
            may_ask_itself: Cell::default(),
            max_hops: Cell::default(),
        };
        reentry.reconfigure(route);
        reentry
    }

    pub fn reconfigure(&self, route: &RouteConfig) {
        let manifest = &route.snapshot().manifest;
        let plugins = route.subscription().route.leaves().flat_map(Route::plugins);
        let mut granted = plugins.flat_map(|(plugin, _)| &manifest.plugins[plugin.index].grants.request);
        self.may_ask_itself.set(granted.any(|subject| subject.overlaps(&self.subject)));
        self.max_hops.set(manifest.max_hops);
    }

    /// The route's subject, and the header for its plugins' requests to that.
    pub fn mark(&self) -> (Pattern, Header) {
        (self.subject.clone(), Header::new(header::REENTRY, &self.token))
    }

    pub fn has_marked(&self, message: &Post) -> bool {
        let token = header::first(&message.headers, header::REENTRY);
        token.is_some_and(|token| token == self.token || self.may_ask_itself.get())
    }

    pub fn depth(&self, event: &Event) -> u32 {
        event.hops().min(self.max_hops.get())
    }
}
