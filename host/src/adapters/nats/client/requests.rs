//! Core NATS requests, for one reply or for many.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use sandpost_core::event::Post;

use super::{
    Client,
    connection::{self, ConnectionError, REQUEST_TIMEOUT},
    wire,
};

/// How long after one host's reply the next is waited for.
const HOSTS_STALL: Duration = Duration::from_millis(300);

pub async fn request(client: &Client, request: Post, timeout: Duration) -> Result<Post, ConnectionError> {
    client.connection.request(request, timeout).await.map(wire::to_post)
}

/// Yields every subscriber's reply. The first may take `timeout`, and each later one `stall`.
pub async fn request_many(
    client: &Client,
    request: Post,
    timeout: Duration,
    stall: Duration,
) -> Result<impl Stream<Item = Bytes>, ConnectionError> {
    let connection = &client.connection;
    let inbox = connection.raw.new_inbox();
    let replies = connection::subscribe(&connection.raw, inbox.clone(), None).await;
    let subject = request.subject.clone();
    connection.confirming(&subject, connection.publish(request, Some(inbox.into()))).await??;
    Ok(stream::unfold((replies, timeout), move |(mut replies, timeout)| async move {
        let reply = tokio::time::timeout(timeout, replies.next()).await.ok()??;
        reply.status.is_none().then_some((reply.payload, (replies, stall)))
    }))
}

/// Sends a services API request, such as `INFO`, to every running host of the deployment.
pub async fn ask_hosts(client: &Client, verb: &str) -> Result<Vec<Bytes>, ConnectionError> {
    let request = Post { subject: format!("$SRV.{verb}.{}", client.names.0), ..Post::default() };
    Ok(request_many(client, request, REQUEST_TIMEOUT, HOSTS_STALL).await?.collect().await)
}
