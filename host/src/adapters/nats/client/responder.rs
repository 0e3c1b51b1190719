//! Replies to services API requests, on a connection of its own.

use futures_util::{StreamExt, stream::SelectAll};
use sandpost_core::subject;

use super::{Client, connection};

/// Replies to requests on `subjects` for as long as it is polled. `answer` is given each request's subject.
pub async fn respond(
    client: &Client,
    subjects: impl Iterator<Item = String>,
    on_subscribed: impl FnOnce(),
    answer: impl AsyncFn(&str) -> Vec<u8>,
) {
    let connection = client.open_connection("services").await;
    let mut requests = SelectAll::new();
    for subject in subjects {
        requests.push(connection::subscribe(&connection.raw, subject, None).await);
    }
    // A denied subscription is logged, and costs nothing but these replies.
    let _ = connection.round_trip().await;
    on_subscribed();
    while let Some(request) = requests.next().await {
        if let Some(reply) = request.reply.filter(|reply| is_inbox(client, reply)) {
            let _ = connection.raw.publish(reply, answer(&request.subject).await.into()).await;
        }
    }
}

/// The requester picks the reply subject, and must not get the host to publish where the requester could not.
fn is_inbox(client: &Client, reply: &str) -> bool {
    let has_prefix = reply.starts_with('_') || reply.starts_with(&format!("{}.", client.settings.inbox_prefix));
    has_prefix && subject::check_literal(reply).is_ok()
}
