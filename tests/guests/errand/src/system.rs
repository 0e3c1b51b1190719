//! The acts that use WASI.

use std::fmt::Debug;

use sandpost_sdk::json;
use sandpost_sdk::serde_json::Value;
use serde::Deserialize;
use wasip2::cli::{environment, stderr, stdin, stdout};
use wasip2::clocks::monotonic_clock::subscribe_duration;
use wasip2::filesystem::preopens;
use wasip2::io::streams::OutputStream;
use wasip2::random::random::get_random_bytes;
use wasip2::sockets::instance_network::instance_network;
use wasip2::sockets::network::{ErrorCode, IpAddressFamily, IpSocketAddress, Ipv4SocketAddress};
use wasip2::sockets::{ip_name_lookup, tcp_create_socket, udp_create_socket};

use crate::calls::Exchange;
use crate::fetch::{draft, fetch};

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum System {
    Stdout(String),
    Stderr(String),
    SleepMs(u64),
    /// Asks for this many random bytes.
    Random(u64),
    /// Holds this many handles at once.
    Handles(usize),
    /// Holds this many unsent `wasi:http` requests, each with a method and a header of these lengths.
    Drafts(usize, usize, usize),
    /// Lists the folders, variables, arguments and input that it was given.
    Surroundings,
    /// Opens a TCP connection to this port on loopback.
    Connect(u16),
    /// Binds a UDP socket to this port on loopback.
    Bind(u16),
    Resolve(String),
    Fetch(Exchange),
}

impl System {
    pub fn run(&self) -> Result<Value, String> {
        Ok(match self {
            Self::Stdout(text) => print(&stdout::get_stdout(), text)?.into(),
            Self::Stderr(text) => print(&stderr::get_stderr(), text)?.into(),
            Self::SleepMs(millis) => {
                subscribe_duration(millis * 1_000_000).block();
                Value::Null
            }
            Self::Random(count) => get_random_bytes(*count).iter().take(16).copied().collect(),
            Self::Handles(count) => (0..*count).map(|_| subscribe_duration(0)).collect::<Vec<_>>().len().into(),
            Self::Drafts(count, method, header) => {
                (0..*count).map(|_| draft(*method, *header)).collect::<Vec<_>>().len().into()
            }
            Self::Surroundings => surroundings(),
            Self::Connect(port) => connect(*port).map_err(show)?.into(),
            Self::Bind(port) => bind(*port).map_err(show)?.into(),
            Self::Resolve(name) => resolve(name).map_err(show)?.into(),
            Self::Fetch(exchange) => fetch(exchange).map_err(show)?,
        })
    }
}

fn print(stream: &OutputStream, text: &str) -> Result<(), String> {
    text.as_bytes().chunks(4096).try_for_each(|chunk| stream.blocking_write_and_flush(chunk)).map_err(show)
}

fn surroundings() -> Value {
    json!({
        "folders": preopens::get_directories().into_iter().map(|(_, path)| path).collect::<Vec<_>>(),
        "variables": environment::get_environment(),
        "arguments": environment::get_arguments(),
        "input": stdin::get_stdin().blocking_read(100).unwrap_or_default(),
    })
}

fn connect(port: u16) -> Result<(), ErrorCode> {
    let socket = tcp_create_socket::create_tcp_socket(IpAddressFamily::Ipv4)?;
    socket.start_connect(&instance_network(), loopback(port))?;
    socket.subscribe().block();
    socket.finish_connect().map(drop)
}

fn bind(port: u16) -> Result<(), ErrorCode> {
    let socket = udp_create_socket::create_udp_socket(IpAddressFamily::Ipv4)?;
    socket.start_bind(&instance_network(), loopback(port))?;
    socket.finish_bind()
}

fn resolve(name: &str) -> Result<(), ErrorCode> {
    let addresses = ip_name_lookup::resolve_addresses(&instance_network(), name)?;
    addresses.subscribe().block();
    addresses.resolve_next_address().map(drop)
}

fn loopback(port: u16) -> IpSocketAddress {
    IpSocketAddress::Ipv4(Ipv4SocketAddress { port, address: (127, 0, 0, 1) })
}

fn show(error: impl Debug) -> String {
    format!("{error:?}")
}
