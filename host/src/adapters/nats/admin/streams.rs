//! The streams and KV buckets that a deployment owns, and the configuration of each.

use std::rc::Rc;

use serde_json::{Value, json};

use super::{
    Admin, ProvisionError, checks,
    create_stream::{Cap, create_if_missing},
};
use crate::adapters::nats::{
    client::{Client, info::StreamInfo},
    store::lease,
};

pub struct Streams<'a> {
    pub(super) admin: &'a Admin,
    pub(super) client: &'a Client,
}

impl Streams<'_> {
    /// Ensures the work stream and the dead-letter stream, and returns the work stream.
    pub(super) async fn ensure_stores(&self) -> Result<Rc<StreamInfo>, ProvisionError> {
        let names = &self.client.names;
        let work =
            json!({ "name": names.work_stream(), "subjects": [names.subject("work.>")], "retention": "workqueue" });
        let work = self.ensure_store(work, Cap::IfScarce).await?;
        let failed = [names.subject("failed.>"), names.subject("failed-parts.>")];
        self.ensure_store(json!({ "name": names.failed_stream(), "subjects": failed }), Cap::IfRequired).await?;
        Ok(work)
    }

    /// The operator may change a store's limits, but some settings would lose what is written to the store.
    async fn ensure_store(&self, config: Value, cap: Cap) -> Result<Rc<StreamInfo>, ProvisionError> {
        let stream = create_if_missing(self.admin, config.clone(), cap).await?;
        let actual = &stream.config;
        let mut subjects = config["subjects"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let problems = [
            (!subjects.all(|ours| actual.subjects.iter().any(|theirs| theirs.captures(ours))), "other `subjects`"),
            (actual.no_ack, "`no_ack`"),
            (actual.subject_transform.is_some(), "a `subject_transform`"),
            (actual.retention == "interest", "interest `retention`"),
            (config["max_age"].is_u64() && actual.max_age < lease::TERM, "a `max_age` under five seconds, or none"),
        ];
        match problems.into_iter().find(|(applies, _)| *applies) {
            Some((_, problem)) => {
                Err(ProvisionError::Blocked(format!("stream `{}` cannot do its job with {problem}", actual.name)))
            }
            None => Ok(stream),
        }
    }

    /// Creates the stores again if they were deleted. Errors are dropped, since the caller retries and logs its own.
    pub async fn restore_stores(&self) {
        if self.client.refresh().await.is_ok() {
            let _ = self.ensure_stores().await;
        }
    }

    pub async fn ensure_leases(&self) -> Result<(), ProvisionError> {
        let name = self.client.names.leases_stream();
        let subjects = [self.client.names.subject("lease.>")];
        let age = lease::TERM.as_nanos() as u64;
        let config =
            json!({ "name": name, "subjects": subjects, "max_age": age, "max_msgs_per_subject": 1, "discard": "old" });
        self.ensure_store(config, Cap::IfRequired).await.map(drop)
    }

    /// Creates a KV bucket that plugins may write to, as the `nats` CLI would.
    pub async fn ensure_bucket(&self, bucket: &str) -> Result<(), ProvisionError> {
        let config = json!({
            "name": format!("KV_{bucket}"), "subjects": [format!("$KV.{bucket}.>")], "max_msgs_per_subject": 1,
            "allow_rollup_hdrs": true, "deny_delete": true, "allow_direct": true,
        });
        checks::refuse_old_cluster(self.client, "writable state")?;
        create_if_missing(self.admin, config, Cap::IfRequired).await.map(drop)
    }

    /// The stream for subjects that no other stream covers. It keeps an event until every consumer has acked it.
    pub(super) async fn ensure_events(&self) -> Result<Rc<StreamInfo>, ProvisionError> {
        let name = self.client.names.events_stream();
        let config =
            json!({ "name": name, "subjects": [self.admin.events_stream().placeholder()], "retention": "interest" });
        create_if_missing(self.admin, config, Cap::Always).await
    }
}
