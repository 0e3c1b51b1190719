//! One plugin's connection, for its requests and its state.
//!
//! A reply that is too large, or that async-nats cannot parse, drops the connection, so no other plugin shares it.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use sandpost_core::{event::Post, grants::CallError, header, output, text::quoted};
use tokio::sync::OnceCell;

use super::buckets::Buckets;
use crate::{
    adapters::nats::client::{
        Client, Settings,
        api::Api,
        connection::{Connection, ConnectionError},
        wire,
    },
    capabilities::{PluginBus, Requests},
};

pub struct PluginConnection {
    settings: Arc<Settings>,
    name: String,
    /// The runtime of the host's other connections. This one runs there too, whichever thread first needs it.
    runtime: tokio::runtime::Handle,
    api: OnceCell<Api>,
}

/// Returns a function that gives a plugin, by its name, a connection that opens on first use.
pub fn plugin_buses(client: &Client) -> impl Fn(&str) -> PluginBus + Send + Sync + use<> {
    let settings = client.settings.clone();
    let deployment = client.names.0.clone();
    let runtime = tokio::runtime::Handle::current();
    move |plugin| {
        let name = format!("{deployment} plugin {plugin}");
        let connection = Arc::new(PluginConnection {
            settings: settings.clone(),
            name,
            runtime: runtime.clone(),
            api: OnceCell::new(),
        });
        PluginBus::new(Arc::new(Buckets::new(connection.clone())), connection)
    }
}

impl PluginConnection {
    pub async fn api(&self) -> Result<&Api, CallError> {
        let connect = async || {
            let settings = self.settings.clone();
            let name = self.name.clone();
            let connection =
                self.runtime.spawn(async move { Connection::try_connect(&settings, &name, false).await }).await;
            let connection = connection.map_err(CallError::unavailable)?.map_err(CallError::unavailable)?;
            Ok(Api::new(connection, self.settings.clone(), &self.name))
        };
        self.api.get_or_try_init(connect).await
    }
}

#[async_trait]
impl Requests for PluginConnection {
    async fn send(&self, request: Post, timeout: Duration) -> Result<Post, CallError> {
        let connection = &self.api().await?.connection;
        let subject = quoted(&request.subject);
        output::check_size(&request, connection.raw.max_payload()).map_err(CallError::invalid)?;
        let mut response = wire::to_post(
            connection.request(request, timeout).await.map_err(|error| from_connection(&subject, error))?,
        );
        header::sort(&mut response.headers);
        Ok(response)
    }
}

pub fn from_connection(what: &str, error: ConnectionError) -> CallError {
    let message = format!("{what}: {error}");
    match error {
        ConnectionError::Timeout => CallError::timeout(message),
        ConnectionError::Unsendable(_) => CallError::invalid(message),
        _ => CallError::unavailable(message),
    }
}
