//! Creates the host's own streams and buckets. It never touches anyone else's.

use std::rc::Rc;

use serde_json::{Value, json};

use super::{
    Nats,
    api::{ApiError, absent_if, code},
    info::StreamInfo,
    lease,
    link::LinkError,
};

/// A capped stream gets a quarter of the room that the server can reserve, up to a quarter of this.
const ROOM_ASKED: u64 = 16 << 30;
const LEAST_ROOM: u64 = 4 << 10;
const USUAL_REPLICAS: u32 = 3;
/// How the description of all that a deployment creates begins.
pub const SIGNATURE: &str = "Made by Sandpost for";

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
        format!("{SIGNATURE} `{}`", self.names.0)
    }

    pub(super) fn require_provisioning(&self, what: std::fmt::Arguments<'_>) -> Result<(), PlaceError> {
        match self.settings.provision {
            true => Ok(()),
            false => Err(PlaceError::Waits(format!(
                "{what}, and `provision = false`; run `sandpost provision` as a user who may"
            ))),
        }
    }

    /// Makes sure of the failed queue and the work stream, and returns the latter.
    pub(super) async fn provide_stores(&self) -> Result<Rc<StreamInfo>, PlaceError> {
        let names = &self.names;
        let work =
            json!({ "name": names.work_stream(), "subjects": [names.subject("work.>")], "retention": "workqueue" });
        let work = self.provide_store(work).await?;
        let failed = [names.subject("failed.>"), names.subject("failed-parts.>")];
        self.provide_store(json!({ "name": names.failed_stream(), "subjects": failed })).await?;
        Ok(work)
    }

    /// Its limits are the operator's to change, but some settings would lose what is written to it.
    async fn provide_store(&self, config: Value) -> Result<Rc<StreamInfo>, PlaceError> {
        let stream = self.provide(config.clone(), false).await?;
        let found = &stream.config;
        let mut subjects = config["subjects"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let flaws = [
            (!subjects.all(|ours| found.subjects.iter().any(|theirs| theirs.captures(ours))), "other `subjects`"),
            (found.no_ack, "`no_ack`"),
            (found.subject_transform.is_some(), "a `subject_transform`"),
            (found.retention == "interest", "interest `retention`"),
            (config["max_age"].is_u64() && found.max_age < lease::TERM, "a `max_age` under five seconds, or none"),
        ];
        match flaws.into_iter().find(|(is_found, _)| *is_found) {
            Some((_, flaw)) => Err(PlaceError::Waits(format!("stream `{}` cannot do its job with {flaw}", found.name))),
            None => Ok(stream),
        }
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
        self.provide_store(config).await.map(drop)
    }

    /// Creates the KV buckets that plugins may write to, as the `nats` CLI would.
    pub async fn provide_bucket(&self, bucket: &str) -> Result<(), PlaceError> {
        let config = json!({
            "name": format!("KV_{bucket}"), "subjects": [format!("$KV.{bucket}.>")], "max_msgs_per_subject": 1,
            "allow_rollup_hdrs": true, "deny_delete": true, "allow_direct": true,
        });
        self.refuse_old_cluster("writable state")?;
        self.provide(config, false).await.map(drop)
    }

    /// The stream for subjects that no other covers, which keeps an event for as long as some route still owes it.
    pub(super) async fn provide_events_stream(&self) -> Result<Rc<StreamInfo>, PlaceError> {
        let name = self.names.events_stream();
        self.provide(json!({ "name": name, "subjects": [self.placeholder()], "retention": "interest" }), true).await
    }

    /// Creates a stream unless there is one of that name.
    async fn provide(&self, mut config: Value, capped: bool) -> Result<Rc<StreamInfo>, PlaceError> {
        let name = config["name"].as_str().unwrap_or_default().to_owned();
        let _alone = self.changing.lock().await;
        if let Some(stream) = self.directory.named(&name) {
            return Ok(stream);
        }
        self.require_provisioning(format_args!("there is no stream `{name}`"))?;
        self.refuse_twin()?;
        self.directory.outwait_deletion().await;
        config["description"] = self.signature().into();
        config["max_bytes"] = if capped { ROOM_ASKED.into() } else { (-1).into() };
        if config["discard"].is_null() {
            config["discard"] = "new".into();
        }
        // The server that the host is connected to may be a leaf node, and says nothing of the account's limits.
        match self.create(&name, config.clone(), self.settings.replicas.unwrap_or(USUAL_REPLICAS)).await {
            Err(error) if self.settings.replicas.is_none() && may_allow_one_replica(&error) => {
                self.create(&name, config, 1).await?;
                if !error.is(&[code::NOT_CLUSTERED]) {
                    tracing::warn!("stream `{name}` gets one replica, not three, because {error}");
                }
            }
            created => created?,
        }
        self.refresh().await?;
        self.directory.named(&name).ok_or_else(|| PlaceError::Waits(format!("stream `{name}` is not listed yet")))
    }

    /// The server does not say how much storage it has, other than by refusing.
    async fn create(&self, name: &str, mut config: Value, replicas: u32) -> Result<(), ApiError> {
        config["num_replicas"] = replicas.into();
        let call = format!("STREAM.CREATE.{name}");
        while let Err(error) = absent_if(&[code::STREAM_EXISTS], self.api.call::<Value>(&call, config.clone()).await) {
            config["max_bytes"] = match config["max_bytes"].as_u64() {
                Some(room) if lacks_room(&error) && room > LEAST_ROOM => (room / 2).into(),
                None if error.is(&[code::MAX_BYTES_REQUIRED]) => ROOM_ASKED.into(),
                _ => return Err(error),
            };
        }
        match config["max_bytes"].as_u64() {
            Some(room) => self.leave_room(name, room).await,
            None => Ok(()),
        }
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

fn lacks_room(error: &ApiError) -> bool {
    error.is(&[code::NO_STORAGE, code::MAX_BYTES_TOO_LARGE]) || error.to_string().contains("insufficient storage")
}

/// An account has limits for each number of replicas, so one that has no room for three may have it for one.
fn may_allow_one_replica(error: &ApiError) -> bool {
    use code::*;
    lacks_room(error) || error.is(&[NOT_CLUSTERED, NO_PEERS, NO_TIER, NO_RESOURCES, TOO_MANY_STREAMS, ACCOUNT_FULL])
}
