//! Looks up one name on one thread at a time.
//!
//! The system's resolver blocks a thread and cannot be cancelled. With a lookup for each call, a plugin whose name
//! server is silent would fill the pool of blocking threads that all other lookups need.

use std::{
    collections::HashMap,
    io,
    net::{SocketAddr, ToSocketAddrs},
    sync::Arc,
};

use futures_util::future::{BoxFuture, FutureExt, Shared};
use parking_lot::Mutex;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};

type Lookup = Shared<BoxFuture<'static, Result<Vec<SocketAddr>, Arc<io::Error>>>>;

/// Only granted names are looked up, so the manifest bounds the lookups in flight.
#[derive(Default)]
pub struct Resolver {
    in_flight: Arc<Mutex<HashMap<String, Lookup>>>,
}

impl Resolver {
    fn lookup(&self, name: &str) -> Lookup {
        self.in_flight.lock().entry(name.to_owned()).or_insert_with(|| self.begin(name.to_owned())).clone()
    }

    fn begin(&self, name: String) -> Lookup {
        let in_flight = self.in_flight.clone();
        let task = tokio::task::spawn_blocking(move || {
            // The client puts in the URL's port.
            let addresses = (name.as_str(), 0).to_socket_addrs();
            in_flight.lock().remove(&name);
            addresses.map(Vec::from_iter)
        });
        task.map(|ended| ended.unwrap_or_else(|error| Err(error.into())).map_err(Arc::new)).boxed().shared()
    }
}

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        let lookup = self.lookup(name.as_str());
        Box::pin(async move { Ok(Box::new(lookup.await?.into_iter()) as Addrs) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_share_a_lookup_that_is_in_flight_but_not_one_that_has_ended() {
        let runtime = tokio::runtime::Builder::new_current_thread().max_blocking_threads(1).build().unwrap();
        runtime.block_on(async {
            let (release, held) = std::sync::mpsc::channel::<()>();
            tokio::task::spawn_blocking(move || held.recv());
            let resolver = Resolver::default();
            let first = resolver.lookup("127.0.0.1");
            assert!(first.ptr_eq(&resolver.lookup("127.0.0.1")));
            assert!(!first.ptr_eq(&resolver.lookup("127.0.0.2")));

            drop(release);
            assert_eq!(first.clone().await.unwrap(), ["127.0.0.1:0".parse().unwrap()]);
            assert!(!first.ptr_eq(&resolver.lookup("127.0.0.1")));
        });
    }
}
