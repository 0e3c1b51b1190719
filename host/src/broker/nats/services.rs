//! One plugin's connection, for its requests and its state. A reply can be large, or hold what the client cannot
//! parse, and either can drop the connection, so no other plugin shares it.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use sandpost_core::{event::Post, grants::CallError, header, output, text::quoted};
use tokio::sync::OnceCell;

use super::{
    Nats, Settings,
    api::Api,
    buckets::Buckets,
    link::{Link, LinkError},
    wire,
};
use crate::outside::{PluginBus, Requests};

pub struct Services {
    settings: Arc<Settings>,
    name: String,
    /// The connection belongs on the thread that serves the others, whichever thread first needs it.
    home: tokio::runtime::Handle,
    api: OnceCell<Api>,
}

impl Nats {
    /// Returns the means to give a plugin, by its name, a connection that opens when it is first used.
    pub fn plugin_buses(&self) -> impl Fn(&str) -> PluginBus + Send + Sync + use<> {
        let settings = self.settings.clone();
        let deployment = self.names.0.clone();
        let home = tokio::runtime::Handle::current();
        move |plugin| {
            let name = format!("{deployment} plugin {plugin}");
            let services =
                Arc::new(Services { settings: settings.clone(), name, home: home.clone(), api: OnceCell::new() });
            PluginBus::new(Arc::new(Buckets::new(services.clone())), services)
        }
    }
}

impl Services {
    pub async fn api(&self) -> Result<&Api, CallError> {
        let connect = async || {
            let settings = self.settings.clone();
            let name = self.name.clone();
            let link = self.home.spawn(async move { Link::try_connect(&settings, &name, false).await }).await;
            let link = link.map_err(CallError::unavailable)?.map_err(CallError::unavailable)?;
            Ok(Api::new(link, self.settings.clone(), &self.name))
        };
        self.api.get_or_try_init(connect).await
    }
}

#[async_trait]
impl Requests for Services {
    async fn send(&self, request: Post, timeout: Duration) -> Result<Post, CallError> {
        let (link, subject) = (&self.api().await?.link, quoted(&request.subject));
        output::check_size(&request, link.client.max_payload()).map_err(CallError::invalid)?;
        let mut response = wire::to_post(link.ask(request, timeout).await.map_err(|error| from_link(&subject, error))?);
        header::sort(&mut response.headers);
        Ok(response)
    }
}

pub fn from_link(what: &str, error: LinkError) -> CallError {
    let message = format!("{what}: {error}");
    match error {
        LinkError::Timeout => CallError::timeout(message),
        LinkError::Unsendable(_) => CallError::invalid(message),
        _ => CallError::unavailable(message),
    }
}
