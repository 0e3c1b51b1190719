mod handler;
mod interceptor;

use sandpost_sdk::{Message, Outcome};

fn out(payload: impl Into<Vec<u8>>) -> Outcome {
    Ok(vec![Message::new("out.x", payload)])
}
