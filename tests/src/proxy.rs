//! A TCP relay on loopback that stands for an unreliable network.

use std::net::{Ipv4Addr, SocketAddr};

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

/// Closes all of its connections on drop.
pub struct Proxy {
    address: SocketAddr,
    link: watch::Sender<Link>,
    _relay: JoinSet<()>,
}

#[derive(Clone, Copy, Default)]
struct Link {
    cuts: usize,
    silences: usize,
    silent: bool,
}

impl Proxy {
    pub async fn to(upstream: SocketAddr) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let (address, link, mut relay) = (listener.local_addr().unwrap(), watch::Sender::default(), JoinSet::new());
        relay.spawn(accept(listener, upstream, link.subscribe()));
        Self { address, link, _relay: relay }
    }

    pub fn nats_url(&self) -> String {
        format!("nats://{}", self.address)
    }

    /// Closes the open connections, losing what is on its way. New ones work.
    pub fn cut(&self) {
        self.link.send_modify(|link| link.cuts += 1);
    }

    /// Lets no byte pass and tells neither end. A connection that meets the silence never recovers.
    pub fn silence(&self) {
        self.link.send_modify(|link| (link.silent, link.silences) = (true, link.silences + 1));
    }

    /// Lets new connections work again.
    pub fn restore(&self) {
        self.link.send_modify(|link| link.silent = false);
    }
}

async fn accept(listener: TcpListener, upstream: SocketAddr, link: watch::Receiver<Link>) {
    let mut connections = JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        connections.spawn(relay(client, upstream, link.clone()));
    }
}

async fn relay(mut client: TcpStream, upstream: SocketAddr, mut link: watch::Receiver<Link>) {
    let before = *link.borrow();
    let Ok(mut server) = TcpStream::connect(upstream).await else { return };
    client.set_nodelay(true).and(server.set_nodelay(true)).ok();
    tokio::select! {
        biased;
        _ = link.wait_for(|now| now.silent || now.silences > before.silences || now.cuts > before.cuts) => {}
        _ = tokio::io::copy_bidirectional(&mut client, &mut server) => return,
    }
    link.wait_for(|now| now.cuts > before.cuts).await.ok();
}
