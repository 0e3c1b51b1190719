//! An interceptor that decodes a payload marked `Content-Encoding: base64`, so that handlers need not.

use base64::prelude::{BASE64_STANDARD, Engine};
use sandpost_sdk::{Event, Failure, Interceptor, OrReject, Result, Verdict, interceptor};

const ENCODING: &str = "Content-Encoding";

struct Decoder;

#[interceptor]
impl Interceptor for Decoder {
    fn enter(mut event: Event) -> Result<Verdict> {
        match event.header(ENCODING) {
            None => {}
            Some("base64") => {
                event.payload = BASE64_STANDARD.decode(&event.payload).or_reject("the payload is not base64")?;
                event.remove_header(ENCODING);
            }
            Some(other) => return Err(Failure::reject(format!("`{ENCODING}` is `{other}`; only `base64` is known"))),
        }
        Ok(Verdict::Proceed(event))
    }
}

#[cfg(test)]
mod tests {
    use sandpost_sdk::Retry;

    use super::*;

    #[test]
    fn an_encoded_event_and_a_plain_one_reach_the_handler_alike() {
        let plain = Event::new("a", "hello");
        for event in [Event::new("a", "aGVsbG8=").with_header(ENCODING, "base64"), plain.clone()] {
            assert_eq!(Decoder::enter(event), Ok(Verdict::Proceed(plain.clone())));
        }
    }

    #[test]
    fn what_cannot_be_decoded_is_rejected() {
        for (payload, encoding) in [("!", "base64"), ("aGVsbG8=", "gzip")] {
            let event = Event::new("a", payload).with_header(ENCODING, encoding);
            assert_eq!(Decoder::enter(event).unwrap_err().retry, Retry::Never);
        }
    }
}
