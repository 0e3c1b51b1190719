//! Finds what would refuse one of a call's outputs, so that none of them is published.

use sandpost_core::{output::Checked, text::quoted};

use crate::adapters::nats::client::Client;

pub fn check(client: &Client, outputs: &Checked) -> Result<(), String> {
    if !outputs.later.is_empty() && !client.has_jetstream() {
        return Err("a delayed message needs JetStream; start the server with `-js`".into());
    }
    // With nothing else to hold back, the stream's own refusal does as well, and is surer.
    if outputs.now.len() == 1 && outputs.later.is_empty() {
        return Ok(());
    }
    for post in outputs.now.iter().chain(outputs.later.iter().map(|(_, post)| post)) {
        if let Some(stream) = client.directory.destinations().capturing(&post.subject)
            && let Some(limit) = stream.config.largest_message()
            && post.size() > limit
        {
            let subject = quoted(&post.subject);
            let size = post.size();
            let name = &stream.config.name;
            return Err(format!("the message to {subject} is {size} bytes; stream `{name}` takes at most {limit}"));
        }
    }
    Ok(())
}
