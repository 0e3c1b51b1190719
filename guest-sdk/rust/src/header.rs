//! Making and finding headers.

use crate::Header;

impl Header {
    /// A header. Names are case-sensitive and may repeat.
    pub fn new(name: impl Into<String>, value: impl Into<String>) -> Self {
        Self { name: name.into(), value: value.into() }
    }
}

/// Gives types that have a `headers` field the same two methods.
macro_rules! carries_headers {
    ($($ty:ty),+) => {$(
        impl $ty {
            /// The first value of the header with exactly this name.
            pub fn header(&self, name: &str) -> Option<&str> {
                self.headers.iter().find(|header| header.name == name).map(|header| header.value.as_str())
            }

            /// Adds a header, after any others of that name.
            #[must_use]
            pub fn with_header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
                self.headers.push(Header::new(name, value));
                self
            }
        }
    )+};
}

carries_headers!(
    crate::Event,
    crate::Message,
    crate::http::Request,
    crate::http::Response,
    crate::request::Request,
    crate::request::Response
);
