//! Finds the stream for a subject, and creates and edits the host's own. It never touches anyone else's.

use std::{rc::Rc, time::Duration};

use sandpost_core::{
    manifest::Manifest,
    route::{Delivery, Subscription},
    subject::{self, Pattern},
};
use serde_json::{Value, json};

use super::{
    Nats,
    api::{ApiError, ConsumerInfo, StreamInfo, absent_if, code},
    lease,
    link::LinkError,
};

/// A capped stream gets a quarter of the room that the server can reserve, up to a quarter of this.
const ROOM_ASKED: u64 = 16 << 30;
const LEAST_ROOM: u64 = 4 << 10;
const NET_LASTS: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, thiserror::Error)]
pub enum PlaceError {
    /// The manifest asks for what this server cannot give.
    #[error("{0}")]
    Refused(String),
    /// Someone has to act, on the server or in the manifest.
    #[error("{0}")]
    Waits(String),
    #[error("{0}")]
    StandsDown(String),
    /// It may well work in a moment.
    #[error("{0}")]
    Trouble(ApiError),
}

impl From<ApiError> for PlaceError {
    fn from(error: ApiError) -> Self {
        match error {
            ApiError::NoJetStream => Self::Refused(error.to_string()),
            ApiError::Link(denied @ LinkError::Denied(_)) => Self::Waits(denied.to_string()),
            other => Self::Trouble(other),
        }
    }
}

impl Nats {
    pub async fn refresh(&self) -> Result<(), ApiError> {
        self.directory.refresh(&self.api).await
    }

    pub fn has_jetstream(&self) -> bool {
        self.directory.has_jetstream.get()
    }

    /// The description by which the deployment knows what it created.
    pub(super) fn signature(&self) -> String {
        format!("Made by Sandpost for `{}`", self.names.0)
    }

    pub(super) fn require_provisioning(&self, what: std::fmt::Arguments<'_>) -> Result<(), PlaceError> {
        match self.settings.provision {
            true => Ok(()),
            false => Err(PlaceError::Waits(format!(
                "{what}, and `provision = false`; run `sandpost provision` as a user who may"
            ))),
        }
    }

    /// Makes sure of the work stream and the failed queue.
    pub async fn provide_stores(&self) -> Result<(), PlaceError> {
        let (names, work) = (&self.names, [self.names.subject("work.>")]);
        self.provide(json!({ "name": names.work_stream(), "subjects": work, "retention": "workqueue" }), false).await?;
        let failed = [names.subject("failed.>"), names.subject("failed-parts.>")];
        self.provide(json!({ "name": names.failed_stream(), "subjects": failed }), false).await
    }

    /// Makes the stores again if they have been deleted. Whoever needs them is retrying, and saying why.
    pub(super) async fn restore_stores(&self) {
        if self.refresh().await.is_ok() {
            let _ = self.provide_stores().await;
        }
    }

    pub async fn provide_leases(&self) -> Result<(), PlaceError> {
        let (name, subjects, age) =
            (self.names.leases_stream(), [self.names.subject("lease.>")], lease::TERM.as_nanos() as u64);
        let config =
            json!({ "name": name, "subjects": subjects, "max_age": age, "max_msgs_per_subject": 1, "discard": "old" });
        self.provide(config, false).await
    }

    /// Creates the KV buckets that plugins may write to, as the `nats` CLI would.
    pub async fn provide_bucket(&self, bucket: &str) -> Result<(), PlaceError> {
        let config = json!({
            "name": format!("KV_{bucket}"), "subjects": [format!("$KV.{bucket}.>")], "max_msgs_per_subject": 1,
            "allow_rollup_hdrs": true, "deny_delete": true, "allow_direct": true,
        });
        self.provide(config, false).await
    }

    /// The stream that a durable route reads. None if the host's own must first be made to capture its subject.
    pub(super) fn find_stream(&self, subscription: &Subscription) -> Result<Option<Rc<StreamInfo>>, PlaceError> {
        if let Some(name) = &subscription.stream {
            return self
                .directory
                .named(name)
                .map(Some)
                .ok_or_else(|| PlaceError::Waits(format!("there is no stream `{name}`")));
        }
        let wanted = &subscription.route.subject;
        let reaches = |theirs: &Pattern| theirs.overlaps(wanted) && !wanted.leaves_alone(theirs.as_str());
        let mut streams = self.directory.streams();
        streams.retain(|stream| stream.config.subjects.iter().any(reaches));
        if let Some(stream) =
            streams.iter().find(|stream| stream.config.subjects.iter().any(|theirs| theirs.covers(wanted)))
        {
            return Ok(Some(stream.clone()));
        }
        let own = self.directory.named(&self.names.events_stream());
        let in_the_way = streams.iter().chain(&own).find(|stream| {
            stream.config.name != self.names.events_stream() || stream.config.description != self.signature()
        });
        match in_the_way {
            Some(stream) => {
                let (name, subjects) = (&stream.config.name, stream.config.subjects.iter().map(Pattern::as_str));
                Err(PlaceError::Refused(format!(
                    "stream `{name}` ({}) covers only part of `{wanted}`; widen the stream, narrow the route's `subject`, \
                     or set `stream = \"{name}\"` to read just that part",
                    subjects.collect::<Vec<_>>().join(", ")
                )))
            }
            None if wanted.overlaps(&Pattern::trusted(self.names.subject("work.>"))) => {
                Err(PlaceError::Refused(format!(
                    "a stream on `{wanted}` would capture the server's and the host's own subjects; begin `subject` with a literal token"
                )))
            }
            None => Ok(None),
        }
    }

    /// Adds a subject to the host's own stream, which keeps an event for as long as some route still owes it.
    ///
    /// It would accept and drop events until the route has a consumer, which 2.9 allows only afterwards. So this first
    /// makes a net, a consumer of everything, and returns it for the caller to delete. If nobody does, the server will.
    pub(super) async fn capture(&self, wanted: &Pattern) -> Result<ConsumerInfo, PlaceError> {
        self.require_provisioning(format_args!("no stream covers `{wanted}`"))?;
        let (name, net) = (self.names.events_stream(), format!("capturing-{:x}", fastrand::u64(..)));
        self.provide(json!({ "name": name, "subjects": [self.placeholder()], "retention": "interest" }), true).await?;
        let config = json!({
            "durable_name": net, "description": self.net_signature(), "deliver_policy": "new", "ack_policy": "explicit",
            "inactive_threshold": NET_LASTS.as_nanos() as u64,
        });
        let net = self.api.create_consumer(&name, config).await?;
        self.edit_subjects(|subjects| subjects.into_iter().chain([wanted.clone()]).collect()).await?;
        tracing::info!("no stream covered `{wanted}`, so it is now kept in `{name}`");
        Ok(net)
    }

    pub(super) fn is_net(&self, consumer: &ConsumerInfo) -> bool {
        consumer.config.description == self.net_signature()
    }

    fn net_signature(&self) -> String {
        format!("Keeps events for a new route of `{}`", self.names.0)
    }

    /// A stream cannot have no subject: it would get its own name as one.
    fn placeholder(&self) -> String {
        self.names.subject("events")
    }

    /// Gives back the subjects of the host's own stream that neither `manifest` nor a consumer that `counts` needs.
    pub(super) async fn release_subjects(
        &self,
        manifest: &Manifest,
        counts: impl Fn(&ConsumerInfo) -> bool,
    ) -> Result<(), PlaceError> {
        let name = self.names.events_stream();
        if !self.settings.provision
            || self.directory.named(&name).is_none_or(|own| own.config.description != self.signature())
        {
            return Ok(());
        }
        let durable = manifest
            .subscriptions
            .iter()
            .filter(|it| it.delivery == Delivery::Durable)
            .map(|it| it.route.subject.clone());
        let consumers = self.api.consumers(&name).await?;
        let needed: Vec<_> =
            consumers.iter().filter(|it| counts(it)).map(ConsumerInfo::filter).chain(durable).collect();
        self.edit_subjects(|subjects| {
            let narrower = |a: &Pattern, b: &Pattern| if a.covers(b) { b.clone() } else { a.clone() };
            let kept = |subject| {
                needed.iter().filter(move |need| need.overlaps(subject)).map(move |need| narrower(subject, need))
            };
            subjects.iter().flat_map(kept).collect()
        })
        .await
    }

    async fn edit_subjects(&self, edit: impl FnOnce(Vec<Pattern>) -> Vec<Pattern>) -> Result<(), PlaceError> {
        let (name, _alone) = (self.names.events_stream(), self.changing.lock().await);
        // An update replaces the whole config, so it starts from all that the server has, known to us or not.
        let mut config = self.api.call::<Value>(&format!("STREAM.INFO.{name}"), Value::Null).await?["config"].take();
        let placeholder = self.placeholder();
        let before = config["subjects"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let before = subject::without_overlaps(before.filter(|subject| *subject != placeholder).map(Pattern::trusted));
        let after = subject::without_overlaps(edit(before.clone()));
        if after != before {
            config["subjects"] =
                if after.is_empty() { json!([placeholder]) } else { after.iter().map(Pattern::as_str).collect() };
            self.api.call::<Value>(&format!("STREAM.UPDATE.{name}"), config).await?;
            for subject in before.iter().filter(|subject| !after.iter().any(|kept| kept.covers(subject))) {
                tracing::info!("gave `{subject}` back: `{name}` no longer captures it");
            }
        }
        Ok(self.refresh().await?)
    }

    /// Creates a stream unless there is one of that name.
    async fn provide(&self, mut config: Value, capped: bool) -> Result<(), PlaceError> {
        let name = config["name"].as_str().unwrap_or_default().to_owned();
        let _alone = self.changing.lock().await;
        if self.directory.named(&name).is_some() {
            return Ok(());
        }
        self.require_provisioning(format_args!("there is no stream `{name}`"))?;
        self.directory.outwait_deletion().await;
        config["description"] = self.signature().into();
        config["num_replicas"] = self.settings.replicas.unwrap_or(if self.link.is_clustered() { 3 } else { 1 }).into();
        config["max_bytes"] = if capped { ROOM_ASKED.into() } else { (-1).into() };
        if config["discard"].is_null() {
            config["discard"] = "new".into();
        }
        while let Err(error) = absent_if(
            &[code::STREAM_EXISTS],
            self.api.call::<Value>(&format!("STREAM.CREATE.{name}"), config.clone()).await,
        ) {
            self.ask_for_less(&mut config, error)?;
        }
        if let Some(room) = config["max_bytes"].as_u64() {
            self.leave_room(&name, room).await?;
        }
        Ok(self.refresh().await?)
    }

    /// The server does not say how much storage or how many peers it has, other than by refusing.
    fn ask_for_less(&self, config: &mut Value, error: ApiError) -> Result<(), ApiError> {
        let lacks_room = error.is(&[code::NO_STORAGE, code::MAX_BYTES_TOO_LARGE])
            || error.to_string().contains("insufficient storage");
        match config["max_bytes"].as_u64() {
            Some(room) if lacks_room && room > LEAST_ROOM => config["max_bytes"] = (room / 2).into(),
            None if error.is(&[code::MAX_BYTES_REQUIRED]) => config["max_bytes"] = ROOM_ASKED.into(),
            _ if error.is(&[code::NO_PEERS]) && self.settings.replicas.is_none() && config["num_replicas"] != 1 => {
                tracing::warn!("the cluster has no room for three replicas of {}, so it gets one", config["name"]);
                config["num_replicas"] = 1.into();
            }
            _ => return Err(error),
        }
        Ok(())
    }

    /// Shrinks a new stream's cap, so that retries and failures can still be stored when it is full.
    async fn leave_room(&self, name: &str, room: u64) -> Result<(), ApiError> {
        let mut config = self.api.call::<Value>(&format!("STREAM.INFO.{name}"), Value::Null).await?["config"].take();
        if config["max_bytes"] == room {
            config["max_bytes"] = (room / 4).into();
            self.api.call::<Value>(&format!("STREAM.UPDATE.{name}"), config).await?;
        }
        Ok(())
    }
}
