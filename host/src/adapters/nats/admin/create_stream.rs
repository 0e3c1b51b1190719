//! Creates a stream with as many replicas and as much storage as the account allows.

use std::rc::Rc;

use serde_json::Value;

use super::{Admin, ProvisionError, checks};
use crate::adapters::nats::client::{
    api::{Api, ApiError, absent_if, code},
    info::StreamInfo,
};

/// A capped stream gets a quarter of the room that the server can reserve, up to a quarter of this.
const ROOM_ASKED: u64 = 16 << 30;
const LEAST_ROOM: u64 = 4 << 10;
/// With less than this to reserve, a cap would do more harm than good to a stream that can go without.
const LEAST_ROOM_WORTH_A_CAP: u64 = 1 << 20;
const UNLIMITED: i64 = -1;
const USUAL_REPLICAS: u32 = 3;

/// When a new stream gets a `max_bytes`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cap {
    Always,
    /// Only where storage is scarce, so that the stream cannot fill it and leave outputs no room.
    IfScarce,
    /// Only if the account demands one.
    IfRequired,
}

/// A stream that already has the name is returned as it is.
pub async fn create_if_missing(admin: &Admin, mut config: Value, cap: Cap) -> Result<Rc<StreamInfo>, ProvisionError> {
    let client = &admin.client;
    let name = config["name"].as_str().unwrap_or_default().to_owned();
    let _guard = admin.changing.lock().await;
    if let Some(stream) = client.directory.named(&name) {
        return Ok(stream);
    }
    checks::require_provisioning(client, format_args!("there is no stream `{name}`"))?;
    admin.twins().refuse()?;
    client.directory.wait_out_deletion().await;
    config["description"] = admin.signature().into();
    config["max_bytes"] = if cap == Cap::IfRequired { UNLIMITED.into() } else { ROOM_ASKED.into() };
    if config["discard"].is_null() {
        config["discard"] = "new".into();
    }
    // The server that the host is connected to may be a leaf node, and says nothing of the account's limits.
    match create(&client.api, &name, config.clone(), cap, client.settings.replicas.unwrap_or(USUAL_REPLICAS)).await {
        Err(error) if client.settings.replicas.is_none() && may_allow_one_replica(&error) => {
            create(&client.api, &name, config, cap, 1).await?;
            if !error.is(&[code::NOT_CLUSTERED]) {
                tracing::warn!("stream `{name}` gets one replica, not three, because {error}");
            }
        }
        created => created?,
    }
    client.refresh().await?;
    client.directory.named(&name).ok_or_else(|| ProvisionError::Blocked(format!("stream `{name}` is not listed yet")))
}

/// Halves `max_bytes` until the server accepts it, since only a refusal shows how much storage there is.
async fn create(api: &Api, name: &str, mut config: Value, mut cap: Cap, replicas: u32) -> Result<(), ApiError> {
    config["num_replicas"] = replicas.into();
    let call = format!("STREAM.CREATE.{name}");
    while let Err(error) = absent_if(&[code::STREAM_EXISTS], api.call::<Value>(&call, config.clone()).await) {
        config["max_bytes"] = match config["max_bytes"].as_u64() {
            Some(LEAST_ROOM_WORTH_A_CAP) if lacks_room(&error) && cap == Cap::IfScarce => {
                cap = Cap::IfRequired;
                UNLIMITED.into()
            }
            Some(room) if lacks_room(&error) && room > LEAST_ROOM => (room / 2).into(),
            None if error.is(&[code::MAX_BYTES_REQUIRED]) => ROOM_ASKED.into(),
            _ => return Err(error),
        };
    }
    match config["max_bytes"].as_u64() {
        Some(room) => leave_room(api, name, room, cap).await,
        None => Ok(()),
    }
}

/// Shrinks a new stream's cap, so that the other streams still have room when it is full.
async fn leave_room(api: &Api, name: &str, room: u64, cap: Cap) -> Result<(), ApiError> {
    let mut config = api.call::<Value>(&format!("STREAM.INFO.{name}"), Value::Null).await?["config"].take();
    if config["max_bytes"] != room {
        return Ok(());
    }
    let mut update = async |max_bytes: Value| {
        config["max_bytes"] = max_bytes;
        api.call::<Value>(&format!("STREAM.UPDATE.{name}"), config.clone()).await.map(drop)
    };
    let is_plentiful = cap == Cap::IfScarce && room == ROOM_ASKED;
    if is_plentiful && absent_if(&[code::MAX_BYTES_REQUIRED], update(UNLIMITED.into()).await)?.is_some() {
        return Ok(());
    }
    update((room / 4).into()).await
}

fn lacks_room(error: &ApiError) -> bool {
    error.is(&[code::NO_STORAGE, code::MAX_BYTES_TOO_LARGE]) || error.to_string().contains("insufficient storage")
}

/// An account has limits for each number of replicas, so it may have room for one replica but not for three.
fn may_allow_one_replica(error: &ApiError) -> bool {
    use code::*;
    lacks_room(error) || error.is(&[NOT_CLUSTERED, NO_PEERS, NO_TIER, NO_RESOURCES, TOO_MANY_STREAMS, ACCOUNT_FULL])
}
