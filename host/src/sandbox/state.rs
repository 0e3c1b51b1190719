//! The `state` import: grants, keys, and the operations that are built from reads and conditional writes.

use std::{sync::Arc, time::Duration};

use sandpost_core::{
    grants::{self, Access, CallError},
    text::quoted,
};

use super::{
    bindings::{errors, state},
    guest::Guest,
};
use crate::capabilities::{MAX_LISTED_KEYS, PluginBus, State};

type Answer<T> = Result<T, errors::CallError>;

impl Guest {
    fn bucket(&self, bucket: &str, key: Option<&str>, access: Access) -> Result<Arc<dyn State>, CallError> {
        self.profile.spec.grants.check_state(bucket, access)?;
        if let Some(key) = key {
            grants::check_key(key)?;
        }
        Ok(self.bus().state.clone())
    }

    pub fn bus(&self) -> Arc<PluginBus> {
        self.call().context.capabilities.bus_of(&self.profile.spec.name)
    }
}

impl state::Host for Guest {
    async fn get(&mut self, bucket: String, key: String) -> Answer<Option<state::Entry>> {
        let entry = self.bucket(&bucket, Some(&key), Access::Read)?.read(&bucket, &key).await?;
        Ok(entry.value.map(|value| state::Entry { value: value.into(), revision: entry.revision }))
    }

    async fn set(&mut self, bucket: String, key: String, value: Vec<u8>) -> Answer<u64> {
        let revision =
            self.bucket(&bucket, Some(&key), Access::Write)?.write(&bucket, &key, Some(value.into()), None).await?;
        Ok(revision.ok_or_else(|| CallError::unavailable("the write was not accepted"))?)
    }

    async fn delete(&mut self, bucket: String, key: String) -> Answer<()> {
        self.bucket(&bucket, Some(&key), Access::Write)?.write(&bucket, &key, None, None).await?;
        Ok(())
    }

    async fn list_keys(&mut self, bucket: String, prefix: String) -> Answer<Vec<String>> {
        let state = self.bucket(&bucket, None, Access::Read)?;
        // A prefix is valid if some key could continue it.
        if grants::check_key(&prefix).is_err() {
            grants::check_key(&format!("{prefix}x"))?;
        }
        let mut keys = state.keys(&bucket, &prefix).await?;
        if keys.len() > MAX_LISTED_KEYS {
            return Err(
                CallError::invalid(format!("more than {MAX_LISTED_KEYS} keys match; use a longer prefix")).into()
            );
        }
        keys.sort_unstable();
        Ok(keys)
    }

    async fn increment(&mut self, bucket: String, key: String, by: i64) -> Answer<i64> {
        let state = self.bucket(&bucket, Some(&key), Access::Write)?;
        // One increment of a key at a time on this host, or hundreds of calls would keep making each other retry.
        let bus = self.bus();
        let _lock = bus.counters.lock(&bucket, &key).await;
        loop {
            let entry = state.read(&bucket, &key).await?;
            let count = entry.value.map_or(Some(0), |text| str::from_utf8(&text).ok()?.trim().parse::<i64>().ok());
            let count = count
                .ok_or_else(|| CallError::invalid(format!("the value of {} is not a whole number", quoted(&key))))?;
            let sum = count
                .checked_add(by)
                .ok_or_else(|| CallError::invalid(format!("the count in {} would overflow", quoted(&key))))?;
            if state.write(&bucket, &key, Some(sum.to_string().into()), Some(entry.revision)).await?.is_some() {
                return Ok(sum);
            }
            tokio::time::sleep(Duration::from_micros(fastrand::u64(..2_000))).await;
        }
    }

    async fn compare_and_set(
        &mut self,
        bucket: String,
        key: String,
        value: Vec<u8>,
        revision: Option<u64>,
    ) -> Answer<Option<u64>> {
        let state = self.bucket(&bucket, Some(&key), Access::Write)?;
        let value = bytes::Bytes::from(value);
        let written = state.write(&bucket, &key, Some(value.clone()), Some(revision.unwrap_or(0))).await?;
        if written.is_some() || revision.is_some() {
            return Ok(written);
        }
        // A deleted key is absent too, but has a revision.
        let entry = state.read(&bucket, &key).await?;
        Ok(if entry.value.is_some() {
            None
        } else {
            state.write(&bucket, &key, Some(value), Some(entry.revision)).await?
        })
    }
}
