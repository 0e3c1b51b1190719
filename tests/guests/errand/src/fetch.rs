//! One exchange over `wasi:http`, as a language's `fetch` makes it.

use sandpost_sdk::serde_json::Value;
use wasip2::http::outgoing_handler::handle;
use wasip2::http::types::{self, ErrorCode, Fields, IncomingResponse, Method, OutgoingBody, OutgoingRequest, Scheme};
use wasip2::io::streams::StreamError;

use crate::calls::{Exchange, describe_response};

pub fn fetch(exchange: &Exchange) -> Result<Value, ErrorCode> {
    let response = send(exchange)?;
    Ok(describe_response(response.status(), response.headers().has("x-mock"), &read_body(&response)?))
}

pub fn draft(method_length: usize, header_length: usize) -> OutgoingRequest {
    let request = OutgoingRequest::new(Fields::from_list(&[("tag".into(), vec![b'x'; header_length])]).unwrap());
    request.set_method(&Method::Other("X".repeat(method_length))).unwrap();
    request
}

fn send(exchange: &Exchange) -> Result<IncomingResponse, ErrorCode> {
    let request = request(exchange)?;
    let body = request.body().unwrap();
    let pending = handle(request, None)?;
    let stream = body.write().unwrap();
    // A refused request takes no body, and its response says why.
    exchange.body().chunks(4096).try_for_each(|chunk| stream.blocking_write_and_flush(chunk)).ok();
    drop(stream);
    OutgoingBody::finish(body, None).ok();
    pending.subscribe().block();
    pending.get().unwrap().unwrap()
}

fn request(exchange: &Exchange) -> Result<OutgoingRequest, ErrorCode> {
    let (scheme, rest) = exchange.to.split_once("://").unwrap();
    let (authority, path) = rest.split_at(rest.find('/').unwrap());
    let headers: Vec<_> = exchange.headers.iter().map(|(name, value)| (name.clone(), value.clone().into())).collect();
    let request = OutgoingRequest::new(Fields::from_list(&headers).map_err(|_| ErrorCode::HttpProtocolError)?);
    request.set_method(&Method::Post).unwrap();
    request.set_scheme(Some(if scheme == "https" { &Scheme::Https } else { &Scheme::Http })).unwrap();
    request.set_path_with_query(Some(path)).unwrap();
    request.set_authority(Some(authority)).map_err(|()| ErrorCode::HttpRequestUriInvalid)?;
    Ok(request)
}

fn read_body(response: &IncomingResponse) -> Result<Vec<u8>, ErrorCode> {
    let body = response.consume().unwrap();
    let (stream, mut bytes) = (body.stream().unwrap(), Vec::new());
    loop {
        match stream.blocking_read(1 << 16) {
            Ok(chunk) => bytes.extend(chunk),
            Err(StreamError::Closed) => return Ok(bytes),
            Err(StreamError::LastOperationFailed(error)) => {
                return Err(types::http_error_code(&error).unwrap_or(ErrorCode::InternalError(None)));
            }
        }
    }
}
