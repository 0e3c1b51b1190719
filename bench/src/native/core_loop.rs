//! The loop on a core subscription that the native and the Extism baselines share.

use anyhow::Result;
use async_nats::{Client, HeaderMap, HeaderName, Message, Subject};
use bytes::Bytes;
use futures_util::StreamExt;

pub const OUTPUT: Subject = Subject::from_static("priced.orders");
static HOPS: HeaderName = HeaderName::from_static("Sandpost-Hops");

/// Answers each request, and posts the result of any other event.
pub async fn serve(client: Client, counts_hops: bool, mut job: impl FnMut(Bytes) -> Result<Bytes>) -> Result<()> {
    let mut events = client.queue_subscribe("orders.created", "baseline".into()).await?;
    println!("ready");
    while let Some(event) = events.next().await {
        let headers = counts_hops.then(|| next_hop(&event));
        let subject = event.reply.unwrap_or(OUTPUT);
        let payload = job(event.payload)?;
        match headers {
            Some(headers) => client.publish_with_headers(subject, headers, payload).await?,
            None => client.publish(subject, payload).await?,
        }
    }
    Ok(())
}

/// The header that stops a loop of handlers.
pub fn next_hop(event: &Message) -> HeaderMap {
    let given = event.headers.as_ref().and_then(|headers| headers.get(HOPS.clone()));
    let hops: u32 = given.and_then(|hops| hops.as_str().parse().ok()).unwrap_or(0);
    let mut headers = HeaderMap::new();
    headers.insert(HOPS.clone(), (hops + 1).to_string());
    headers
}
