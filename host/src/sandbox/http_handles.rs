//! Bounds the methods, URLs and headers behind an instance's `wasi:http` handles. They live in the host's memory, which
//! `memory` does not count, and a plugin needs no grant to make them.

use std::any::Any;

use wasmtime::component::ResourceTable;
use wasmtime_wasi_http::{
    FieldMap,
    p2::{
        bindings::http::types::{Method, Scheme},
        types::{HostFutureIncomingResponse, HostOutgoingRequest, HostOutgoingResponse},
    },
};

const MAX_BYTES: usize = 4 << 20;
/// About what a header map spends on each value, beyond its text.
const BYTES_PER_HEADER: usize = 64;

#[derive(Debug, thiserror::Error)]
#[error("holds more than {} MiB of methods, URLs and headers in `wasi:http` handles", MAX_BYTES >> 20)]
pub struct TooMuchHeld;

#[derive(Default)]
pub struct HttpHandles {
    /// Whether `wasi:http` has been called since the last check.
    pub have_changed: bool,
    /// The largest seen so far, as estimates of what cannot be measured: a sent request, and a body's trailers.
    largest_request: usize,
    largest_fields: usize,
}

impl HttpHandles {
    pub fn check(&mut self, table: &mut ResourceTable) -> Result<(), TooMuchHeld> {
        if std::mem::take(&mut self.have_changed)
            && table.iter_mut().map(|it| self.measure(it)).sum::<usize>() > MAX_BYTES
        {
            return Err(TooMuchHeld);
        }
        Ok(())
    }

    fn measure(&mut self, resource: &dyn Any) -> usize {
        if let Some(fields) = resource.downcast_ref() {
            let bytes = size_of_fields(fields);
            self.largest_fields = self.largest_fields.max(bytes);
            bytes
        } else if let Some(request) = resource.downcast_ref::<HostOutgoingRequest>() {
            let bytes = size_of_request(request);
            self.largest_request = self.largest_request.max(bytes);
            bytes + self.largest_fields
        } else if let Some(response) = resource.downcast_ref::<HostOutgoingResponse>() {
            size_of_fields(&response.headers) + self.largest_fields
        } else if let Some(HostFutureIncomingResponse::Pending(_)) = resource.downcast_ref() {
            self.largest_request + self.largest_fields
        } else {
            0
        }
    }
}

fn size_of_fields(fields: &FieldMap) -> usize {
    fields.iter().map(|(name, value)| name.as_str().len() + value.len() + BYTES_PER_HEADER).sum()
}

fn size_of_request(request: &HostOutgoingRequest) -> usize {
    let method = if let Method::Other(method) = &request.method { method.len() } else { 0 };
    let scheme = if let Some(Scheme::Other(scheme)) = &request.scheme { scheme.len() } else { 0 };
    let rest_of_url: usize = request.authority.iter().chain(&request.path_with_query).map(String::len).sum();
    method + scheme + rest_of_url + size_of_fields(&request.headers)
}
