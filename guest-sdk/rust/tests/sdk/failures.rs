//! What `?` and `or_reject` make of errors.

use std::error::Error;
use std::{fmt, io};

use sandpost_sdk::{ErrorKind, Failure, OrReject, testing};

#[derive(Debug)]
struct Outer(io::Error);

impl fmt::Display for Outer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("outer")
    }
}

impl Error for Outer {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&self.0)
    }
}

#[test]
fn an_error_retries_and_gives_all_its_causes() {
    assert_eq!(Failure::from(Outer(io::Error::other("inner"))), Failure::retry("outer: inner"));
    assert_eq!(Failure::from("text"), Failure::retry("text"));
}

#[test]
fn of_the_host_s_errors_only_an_invalid_call_is_rejected() {
    for kind in [ErrorKind::Denied, ErrorKind::Unavailable, ErrorKind::Timeout] {
        assert_eq!(Failure::from(testing::error(kind, "why")), Failure::retry("why"));
    }
    assert_eq!(Failure::from(testing::error(ErrorKind::Invalid, "why")), Failure::reject("why"));
}

#[test]
fn or_reject_rejects_with_both_reasons() {
    assert_eq!(None::<u8>.or_reject("missing"), Err(Failure::reject("missing")));
    assert_eq!(Err::<u8, _>("cause").or_reject("bad"), Err(Failure::reject("bad: cause")));
    assert_eq!(Some(1).or_reject("missing"), Ok(1));
}
