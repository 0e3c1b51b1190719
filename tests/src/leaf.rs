//! Servers that are joined by leaf links.

use crate::{Message, Port, Server, until};

/// Where a hub takes leaf nodes.
pub struct LeafPort(Port);

impl LeafPort {
    pub fn reserve() -> Self {
        Self(Port::reserve())
    }

    /// What the hub's configuration needs.
    pub fn hub_config(&self) -> String {
        format!("leafnodes {{ listen: \"{}\" }}\n", self.0.address())
    }

    /// What a leaf node's configuration needs.
    pub fn leaf_config(&self) -> String {
        format!("leafnodes {{ remotes: [{{ url: {:?} }}] }}\n", self.0.nats_url())
    }
}

impl Server {
    /// Waits until its clients can use the JetStream of `domain`.
    pub async fn wait_for_domain(&self, domain: &str) {
        let bus = self.bus().await;
        let question = Message::new(format!("$JS.{domain}.API.INFO"), "");
        until(&format!("domain {domain} to be joined"), async || bus.try_request(question.clone()).await.is_ok()).await;
    }
}
