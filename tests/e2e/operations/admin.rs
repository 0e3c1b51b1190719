//! A client of a host's admin address.

use sandpost_tests::{Host, Sandpost, eventually, in_time};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

pub struct Admin {
    pub address: String,
}

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    pub head: String,
    pub body: String,
}

impl Admin {
    /// Starts a `run` command with an admin address on a free port.
    pub async fn spawn(run: Sandpost) -> (Host, Self) {
        let host = run.args(&["--admin", "127.0.0.1:0"]).spawn();
        let line = host.wait_for_log(&["console", "http://"]).await;
        let address = line.split("http://").nth(1).and_then(|rest| rest.split('/').next()).unwrap().to_owned();
        (host, Self { address })
    }

    /// Also waits for the host to be ready.
    pub async fn run(run: Sandpost) -> (Host, Self) {
        let (host, admin) = Self::spawn(run).await;
        (host.ready().await, admin)
    }

    pub async fn get(&self, path: &str) -> Response {
        self.request("GET", path).await
    }

    pub async fn request(&self, method: &str, path: &str) -> Response {
        let (mut socket, mut text) = (TcpStream::connect(&self.address).await.unwrap(), String::new());
        let request = format!("{method} {path} HTTP/1.0\r\nHost: {}\r\n\r\n", self.address);
        socket.write_all(request.as_bytes()).await.unwrap();
        in_time("the admin address to answer", socket.read_to_string(&mut text)).await.unwrap();
        let (head, body) = text.split_once("\r\n\r\n").unwrap();
        Response { status: head.split(' ').nth(1).unwrap().parse().unwrap(), head: head.into(), body: body.into() }
    }

    /// Waits for `/readyz` to give this status, and this text in its body.
    pub async fn readiness_becomes(&self, status: u16, text: &str) {
        let matches = |response: &Response| response.status == status && response.body.contains(text);
        eventually(&format!("/readyz to say {status} {text}"), async || {
            Some(self.get("/readyz").await).filter(matches)
        })
        .await;
    }
}
