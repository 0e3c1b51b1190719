//! The ids that let a stream drop a repeat. Stored messages depend on them, so they never change.

use sha2::{Digest, Sha256};

/// Sequences restart when a stream is recreated, so the id holds the message's time too.
/// It is a valid state key whenever the stream's name is.
pub fn stored_event(stream: &str, sequence: u64, timestamp_ns: u64) -> String {
    let mut sequence_digits = itoa::Buffer::new();
    let mut timestamp_digits = itoa::Buffer::new();
    let mut id = String::with_capacity(stream.len() + 42);
    id.extend([stream, "-", sequence_digits.format(sequence), "-", timestamp_digits.format(timestamp_ns)]);
    id
}

pub fn numbered(prefix: &str, number: u64) -> String {
    let mut id = String::with_capacity(prefix.len() + 20);
    id.extend([prefix, itoa::Buffer::new().format(number)]);
    id
}

/// 128 bits of a hash over `parts`, as hex: no part can smuggle text into a header, or run into the next.
pub fn derive(parts: &[&str]) -> String {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.len() as u32).to_le_bytes());
        hash.update(part);
    }
    const_hex::encode(&hash.finalize()[..16])
}

/// The SHA-256 of a file, as `sha256sum` prints it.
pub fn content_hash(bytes: &[u8]) -> String {
    const_hex::encode(Sha256::digest(bytes))
}

/// An id that no other message has.
pub fn random() -> String {
    const_hex::encode(fastrand::u128(..).to_le_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_what_earlier_releases_derived() {
        assert_eq!(stored_event("ORDERS", 7, 1_700_000_000_000_000_001), "ORDERS-7-1700000000000000001");
        assert_eq!(derive(&["shop", "price"]), "c71d72eb96cbd44feffcaeb90c73cda3");
    }

    #[test]
    fn parts_do_not_run_into_each_other() {
        assert_ne!(derive(&["ab", "c"]), derive(&["a", "bc"]));
    }
}
