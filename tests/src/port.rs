//! Loopback ports that belong to one test.

use std::net::{Ipv4Addr, SocketAddr};

use tokio::net::TcpSocket;

/// A free port that refuses connections until a server listens on it.
///
/// A socket stays bound to it without listening. Linux then lets a server that sets `SO_REUSEADDR`
/// come and go there, but gives the port to no other test in between.
pub struct Port {
    address: SocketAddr,
    _claim: Option<TcpSocket>,
}

impl Port {
    pub fn reserve() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        Self { address: socket.local_addr().unwrap(), _claim: cfg!(target_os = "linux").then_some(socket) }
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn nats_url(&self) -> String {
        format!("nats://{}", self.address)
    }
}
