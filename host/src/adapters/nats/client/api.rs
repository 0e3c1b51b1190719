//! The few JetStream API calls that the host makes, with only the fields that every server since 2.9 knows.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use sandpost_core::event::Post;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::{
    connection::{Connection, ConnectionError, REQUEST_TIMEOUT},
    info::{ConsumerInfo, StreamInfo},
    read::Reader,
    scan::{Scan, Start},
    settings::Settings,
};

/// An item that is deleted between two pages moves the later ones up, so without an overlap one would be missed.
const PAGES_OVERLAP: usize = 32;
const SUBJECTS_IN_PAGE: usize = 100_000;
/// The most that one of the host's subjects takes in a page of subjects, with its message count.
const LONGEST_OWN_SUBJECT: usize = 400;

pub mod code {
    pub const ACCOUNT_FULL: u32 = 10002;
    pub const NO_PEERS: u32 = 10005;
    pub const CONSUMER_NOT_FOUND: u32 = 10014;
    pub const NO_RESOURCES: u32 = 10023;
    pub const TOO_MANY_STREAMS: u32 = 10027;
    pub const NO_MESSAGE: u32 = 10037;
    pub const NOT_ENABLED_FOR_ACCOUNT: u32 = 10039;
    pub const SEQUENCE_NOT_FOUND: u32 = 10043;
    pub const NO_STORAGE: u32 = 10047;
    pub const GENERAL: u32 = 10051;
    pub const MESSAGE_TOO_LARGE: u32 = 10054;
    pub const DELETE_FAILED: u32 = 10057;
    pub const STREAM_EXISTS: u32 = 10058;
    pub const STREAM_NOT_FOUND: u32 = 10059;
    pub const SUBJECTS_OVERLAP: u32 = 10065;
    pub const WRONG_LAST_SEQUENCE: u32 = 10071;
    pub const NOT_CLUSTERED: u32 = 10074;
    pub const NOT_ENABLED: u32 = 10076;
    pub const STORE_FAILED: u32 = 10077;
    pub const PULL_NEEDS_ACKS: u32 = 10084;
    pub const WORK_QUEUE_NEEDS_ACKS: u32 = 10098;
    pub const MAX_BYTES_REQUIRED: u32 = 10113;
    pub const NO_TIER: u32 = 10120;
    pub const MAX_BYTES_TOO_LARGE: u32 = 10122;
    pub const REPLICAS_MUST_MATCH: u32 = 10134;
    pub const INACTIVE_THRESHOLD_TOO_LONG: u32 = 10153;
    pub const WRONG_LAST_SEQUENCE_IN_FLIGHT: u32 = 10164;
}

#[derive(Clone, Debug, Deserialize, thiserror::Error)]
#[error("{description}")]
pub struct Refused {
    pub code: u16,
    #[serde(default)]
    pub err_code: u32,
    #[serde(default)]
    pub description: String,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum ApiError {
    #[error(
        "the server has no JetStream for this account; start it with `nats-server -js`, or set `delivery = \"core\"`"
    )]
    NoJetStream,
    #[error("JetStream does not answer: {0}")]
    Connection(#[from] ConnectionError),
    #[error("the server says: {0}")]
    Refused(Refused),
    /// A pull ended with a status that says that something is wrong.
    #[error("the server says: {0}")]
    Status(String),
    #[error("the server's answer cannot be read: {0}")]
    Garbled(String),
}

impl ApiError {
    pub fn is(&self, codes: &[u32]) -> bool {
        matches!(self, Self::Refused(refused) if codes.contains(&refused.err_code))
    }
}

#[derive(Clone)]
pub struct Api {
    pub connection: Arc<Connection>,
    pub settings: Arc<Settings>,
    /// The start of the names of the connections that this opens.
    pub name: String,
    pub reader: Arc<Mutex<Reader>>,
    prefix: String,
    /// Once JetStream has answered, silence means that it is down, not that there is none.
    has_answered: Arc<AtomicBool>,
}

impl Api {
    pub fn new(connection: Arc<Connection>, settings: Arc<Settings>, name: &str) -> Self {
        let prefix = settings.domain.as_ref().map_or("$JS.API".to_owned(), |domain| format!("$JS.{domain}.API"));
        Self {
            connection,
            settings,
            name: name.to_owned(),
            reader: Arc::default(),
            prefix,
            has_answered: Arc::default(),
        }
    }

    /// The same API over another connection.
    pub fn on(&self, connection: Arc<Connection>) -> Self {
        Self { connection, ..self.clone() }
    }

    /// Whether JetStream is on another server than the one that the host is connected to.
    pub fn may_cross_leaf(&self) -> bool {
        let server = self.connection.raw.server_info();
        !server.jetstream || (self.settings.domain.is_some() && self.settings.domain != server.domain)
    }

    pub fn subject(&self, call: &str) -> String {
        format!("{}.{call}", self.prefix)
    }

    pub async fn call<T: DeserializeOwned>(&self, call: &str, body: Value) -> Result<T, ApiError> {
        let payload = if body.is_null() { Default::default() } else { body.to_string().into() };
        // A leaf node can reach JetStream without having it, so the server's INFO alone does not rule it out.
        let unlikely = self.settings.domain.is_none()
            && !self.has_answered.load(Relaxed)
            && self.connection.is_connected()
            && !self.connection.raw.server_info().jetstream;
        // A cluster waits four seconds for its silent members before it answers with a list.
        let timeout = if unlikely {
            Duration::from_secs(2)
        } else if call.contains(".LIST") {
            2 * REQUEST_TIMEOUT
        } else {
            REQUEST_TIMEOUT
        };
        match self.connection.request(Post { subject: self.subject(call), headers: Vec::new(), payload }, timeout).await
        {
            Ok(answer) => read_answer(&answer.payload).inspect(|_| self.has_answered.store(true, Relaxed)),
            Err(ConnectionError::NoResponders | ConnectionError::Timeout) if unlikely => Err(ApiError::NoJetStream),
            Err(error) => Err(error.into()),
        }
    }

    pub async fn stream(&self, name: &str) -> Result<Option<StreamInfo>, ApiError> {
        absent_if(&[code::STREAM_NOT_FOUND], self.call(&format!("STREAM.INFO.{name}"), Value::Null).await)
    }

    pub async fn streams(&self) -> Result<Listing<StreamInfo>, ApiError> {
        self.list("STREAM.LIST", "streams", "/config/name").await
    }

    pub async fn consumer(&self, stream: &str, name: &str) -> Result<Option<ConsumerInfo>, ApiError> {
        let info = self.call(&format!("CONSUMER.INFO.{stream}.{name}"), Value::Null).await;
        absent_if(&[code::CONSUMER_NOT_FOUND, code::STREAM_NOT_FOUND], info)
    }

    pub async fn consumers(&self, stream: &str) -> Result<Vec<ConsumerInfo>, ApiError> {
        let listed = self.list(&format!("CONSUMER.LIST.{stream}"), "consumers", "/name").await;
        match absent_if(&[code::STREAM_NOT_FOUND], listed)? {
            // A consumer that is left out might be taken for one that was deleted.
            Some(Listing { missing, .. }) if !missing.is_empty() => Err(ConnectionError::Timeout.into()),
            listing => Ok(listing.map(|listing| listing.items).unwrap_or_default()),
        }
    }

    pub async fn create_consumer(&self, stream: &str, config: Value) -> Result<ConsumerInfo, ApiError> {
        let call = match config["durable_name"].as_str() {
            Some(name) => format!("CONSUMER.DURABLE.CREATE.{stream}.{name}"),
            None => format!("CONSUMER.CREATE.{stream}"),
        };
        self.call(&call, json!({ "stream_name": stream, "config": config })).await
    }

    pub async fn delete_consumer(&self, stream: &str, name: &str) -> Result<(), ApiError> {
        let deleted = self.call::<Value>(&format!("CONSUMER.DELETE.{stream}.{name}"), Value::Null).await;
        match absent_if(&[code::CONSUMER_NOT_FOUND, code::STREAM_NOT_FOUND], deleted) {
            // 2.9 can fail to remove the folder of a consumer that it has deleted.
            Err(error) if error.is(&[code::GENERAL]) && self.consumer(stream, name).await?.is_none() => Ok(()),
            other => other.map(drop),
        }
    }

    /// The subjects in a stream that match `filter` and hold a message.
    pub async fn subjects(&self, stream: &str, filter: &str) -> Result<BTreeSet<String>, ApiError> {
        let mut subjects = BTreeSet::new();
        if self.has_too_many_subjects_for_leaf(stream).await? {
            let scan = Scan { stream, filter, start: Start::At(1), with_payloads: false };
            let take = |head: Post, _| {
                subjects.insert(head.subject);
                true
            };
            self.scan(scan, take).await?;
            return Ok(subjects);
        }
        for offset in (0..).step_by(SUBJECTS_IN_PAGE - PAGES_OVERLAP) {
            let asked = json!({ "subjects_filter": filter, "offset": offset });
            let info = self.call::<StreamInfo>(&format!("STREAM.INFO.{stream}"), asked).await;
            let info = absent_if(&[code::STREAM_NOT_FOUND], info)?;
            let page = info.and_then(|info| info.state.subjects).unwrap_or_default();
            let is_last = page.len() < SUBJECTS_IN_PAGE;
            subjects.extend(page.into_keys());
            if is_last {
                break;
            }
        }
        Ok(subjects)
    }

    /// A page of subjects cannot be made smaller, and one past `max_payload` would drop a leaf link.
    async fn has_too_many_subjects_for_leaf(&self, stream: &str) -> Result<bool, ApiError> {
        let most = self.connection.raw.max_payload() / LONGEST_OWN_SUBJECT;
        Ok(self.may_cross_leaf() && self.stream(stream).await?.is_some_and(|info| info.state.num_subjects > most))
    }

    /// Reads every page. `field` holds a page's items, and `name` is the JSON pointer to an item's name.
    async fn list<T: DeserializeOwned>(&self, call: &str, field: &str, name: &str) -> Result<Listing<T>, ApiError> {
        let mut items = BTreeMap::new();
        let mut all_missing = BTreeMap::new();
        // What a page holds says nothing of where the next begins: it can leave an item out, or name it twice.
        let mut offset = 0;
        loop {
            let mut page: Value = self.call(call, json!({ "offset": offset })).await?;
            let listed: Option<Vec<Value>> = serde_json::from_value(page[field].take()).map_err(garbled)?;
            for item in listed.into_iter().flatten() {
                let name = item.pointer(name).map(Value::to_string);
                items.insert(name, serde_json::from_value(item).map_err(garbled)?);
            }
            let Page { total, limit, missing, mut offline } = serde_json::from_value(page).map_err(garbled)?;
            for name in missing.into_iter().flatten() {
                let why = offline.remove(&name);
                all_missing.insert(name, why);
            }
            if offset + limit >= total {
                return Ok(Listing { items: items.into_values().collect(), missing: all_missing });
            }
            offset += limit.saturating_sub(PAGES_OVERLAP).max(1);
        }
    }
}

#[derive(Deserialize)]
struct Page {
    total: usize,
    limit: usize,
    missing: Option<Vec<String>>,
    #[serde(default)]
    offline: BTreeMap<String, String>,
}

pub struct Listing<T> {
    pub items: Vec<T>,
    /// The items that exist but did not answer, with the server's reason if it gave one. They may be in `items` too.
    pub missing: BTreeMap<String, Option<String>>,
}

impl Listing<StreamInfo> {
    pub fn has(&self, name: &str) -> bool {
        self.missing.contains_key(name) || self.items.iter().any(|stream| stream.config.name == name)
    }
}

pub fn read_answer<T: DeserializeOwned>(payload: &[u8]) -> Result<T, ApiError> {
    #[derive(Deserialize)]
    struct Verdict {
        error: Option<Refused>,
    }
    match serde_json::from_slice::<Verdict>(payload).map_err(garbled)?.error {
        Some(refused) if matches!(refused.err_code, code::NOT_ENABLED | code::NOT_ENABLED_FOR_ACCOUNT) => {
            Err(ApiError::NoJetStream)
        }
        Some(refused) => Err(ApiError::Refused(refused)),
        None => serde_json::from_slice(payload).map_err(garbled),
    }
}

pub fn absent_if<T>(codes: &[u32], answer: Result<T, ApiError>) -> Result<Option<T>, ApiError> {
    match answer {
        Err(error) if error.is(codes) => Ok(None),
        other => other.map(Some),
    }
}

fn garbled(error: serde_json::Error) -> ApiError {
    ApiError::Garbled(error.to_string())
}
