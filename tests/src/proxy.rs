//! A TCP relay on loopback that stands for an unreliable network.

use std::net::{Ipv4Addr, SocketAddr};

use tokio::io::{self, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

const BUFFER_BYTES: usize = 64 << 10;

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
    /// The text at which a connection begins to lose what its client sends.
    swallow_from: Option<&'static str>,
    is_swallowing: bool,
}

impl Proxy {
    pub async fn to(upstream: SocketAddr) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let (address, link, mut relay) = (listener.local_addr().unwrap(), watch::Sender::default(), JoinSet::new());
        relay.spawn(accept(listener, upstream, link.clone()));
        Self { address, link, _relay: relay }
    }

    pub fn nats_url(&self) -> String {
        format!("nats://{}", self.address)
    }

    /// Closes the open connections, losing what is on its way. New ones work.
    pub fn cut(&self) {
        self.link.send_modify(|link| {
            link.cuts += 1;
            link.swallow_from = None;
            link.is_swallowing = false;
        });
    }

    /// Once a client sends `text`, loses that and all else that it sends, until the next cut. It still hears the server.
    pub fn swallow_from(&self, text: &'static str) {
        self.link.send_modify(|link| link.swallow_from = Some(text));
    }

    /// Returns once a client has sent the text given to [`Self::swallow_from`].
    pub async fn swallowing(&self) {
        self.link.subscribe().wait_for(|link| link.is_swallowing).await.unwrap();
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

async fn accept(listener: TcpListener, upstream: SocketAddr, link: watch::Sender<Link>) {
    let mut connections = JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        connections.spawn(relay(client, upstream, link.clone()));
    }
}

async fn relay(mut client: TcpStream, upstream: SocketAddr, link: watch::Sender<Link>) {
    let mut changes = link.subscribe();
    let before = *changes.borrow();
    let Ok(mut server) = TcpStream::connect(upstream).await else { return };
    client.set_nodelay(true).and(server.set_nodelay(true)).ok();
    let (from_client, to_client) = client.split();
    let (from_server, to_server) = server.split();
    let both_ways =
        async { tokio::try_join!(send_up(from_client, to_server, &link), send_down(from_server, to_client)) };
    tokio::select! {
        biased;
        _ = changes.wait_for(|now| now.silent || now.silences > before.silences || now.cuts > before.cuts) => {}
        _ = both_ways => return,
    }
    changes.wait_for(|now| now.cuts > before.cuts).await.ok();
}

async fn send_up(
    mut client: impl AsyncRead + Unpin,
    mut server: impl AsyncWrite + Unpin,
    link: &watch::Sender<Link>,
) -> io::Result<()> {
    let mut buffer = vec![0; BUFFER_BYTES];
    loop {
        let count = client.read(&mut buffer).await?;
        if count == 0 {
            return server.shutdown().await;
        }
        let bytes = &buffer[..count];
        let text = link.borrow().swallow_from;
        // A text that spans two reads is missed, and the swallowing then begins at its next use.
        let start = text.and_then(|text| bytes.windows(text.len()).position(|window| window == text.as_bytes()));
        server.write_all(&bytes[..start.unwrap_or(count)]).await?;
        if start.is_some() {
            link.send_modify(|link| link.is_swallowing = true);
            return io::copy(&mut client, &mut io::sink()).await.map(drop);
        }
    }
}

async fn send_down(mut server: impl AsyncRead + Unpin, mut client: impl AsyncWrite + Unpin) -> io::Result<()> {
    io::copy(&mut server, &mut client).await?;
    client.shutdown().await
}
