//! An interceptor that lets only signed events through.
//!
//! The `Signature` header must be the HMAC-SHA256 of the payload, in hex, under `config.key`. The signature covers
//! nothing else, so it does not stop a signed payload from being sent again, or to another subject.

use hmac::{Hmac, KeyInit, Mac};
use sandpost_sdk::{Event, Failure, Interceptor, OrReject, Result, Verdict, config, interceptor};
use serde::Deserialize;
use sha2::Sha256;

#[derive(Deserialize)]
struct Config {
    key: String,
}

struct Signature;

#[interceptor]
impl Interceptor for Signature {
    fn enter(event: Event) -> Result<Verdict> {
        let Config { key } = config::get()?;
        if key.is_empty() {
            return Err(Failure::retry("`config.key` is empty, so anyone could sign"));
        }
        let claimed = event.header("Signature").or_reject("the event has no `Signature` header")?;
        let claimed = hex::decode(claimed).or_reject("the signature is not hex")?;
        let mac = Hmac::<Sha256>::new_from_slice(key.as_bytes())?.chain_update(&event.payload);
        // Unlike `==`, this takes the same time wherever the two differ.
        mac.verify_slice(&claimed).ok().or_reject("the signature is wrong")?;
        Ok(Verdict::Proceed(event))
    }
}

#[cfg(test)]
mod tests {
    use sandpost_sdk::{Retry, json, testing};

    use super::*;

    /// Test case 2 of RFC 4231, whose key is `Jefe`.
    fn signed() -> Event {
        Event::new("a", "what do ya want for nothing?")
            .with_header("Signature", "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843")
    }

    #[test]
    fn a_signed_event_passes_unchanged() {
        testing::set_config(json!({ "key": "Jefe" }));
        assert_eq!(Signature::enter(signed()), Ok(Verdict::Proceed(signed())));
    }

    #[test]
    fn a_changed_unsigned_or_badly_signed_event_is_rejected() {
        testing::set_config(json!({ "key": "Jefe" }));
        let unsigned = Event { headers: Vec::new(), ..signed() };
        for (event, reason) in [
            (Event { payload: "changed".into(), ..signed() }, "wrong"),
            (unsigned.clone().with_header("Signature", ""), "wrong"),
            (unsigned.clone().with_header("Signature", "zz"), "not hex"),
            (unsigned, "no `Signature`"),
        ] {
            let failure = Signature::enter(event).unwrap_err();
            assert!(failure.retry == Retry::Never && failure.reason.contains(reason), "{failure:?}");
        }
    }

    #[test]
    fn without_a_key_events_wait_for_the_manifest_to_be_mended() {
        for config in [json!({}), json!({ "key": "" })] {
            testing::set_config(config);
            assert_eq!(Signature::enter(signed()).unwrap_err().retry, Retry::Backoff);
        }
    }
}
