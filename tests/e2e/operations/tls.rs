//! TLS and mutual TLS, on servers that demand them.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use sandpost_tests::{Project, Sandpost, Server};

use super::admin::Admin;
use super::{is_refused, project_with, server_with, serves};

/// Writes `NAME-ca.pem`, and `NAME.pem` and `NAME.key`, which it has signed for `address`.
fn issue(project: &Project, name: &str, address: &str) {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, name);
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let certificate = CertificateParams::new([address.to_owned()]).unwrap().signed_by(&key, &authority).unwrap();
    project.write(&format!("{name}-ca.pem"), authority.pem());
    project.write(&format!("{name}.pem"), certificate.pem());
    project.write(&format!("{name}.key"), key.serialize_pem());
}

/// A project that holds certificates for `server`, `client` and `stranger`, and a server that shows the first.
async fn set_up(table: &str, server_name: &str, is_mutual: bool) -> (Project, Server) {
    let project = project_with(table);
    for (name, address) in [("server", server_name), ("client", "client"), ("stranger", "127.0.0.1")] {
        issue(&project, name, address);
    }
    let [cert, key, ca] = ["server.pem", "server.key", "client-ca.pem"].map(|file| project.path(file));
    let config =
        format!("tls {{ cert_file: {cert:?}, key_file: {key:?}, ca_file: {ca:?}, verify: {is_mutual}, timeout: 60 }}");
    let server = server_with(&config).await;
    (project, server)
}

#[tokio::test]
async fn a_server_is_trusted_by_the_manifests_authority_the_variables_or_the_systems() {
    let (project, server) = set_up("tls.ca = 'server-ca.pem'", "127.0.0.1", false).await;
    serves(&project, |it: Sandpost| it.on(&server).env("NATS_CA", "stranger-ca.pem")).await;
    let (project, server) = set_up("", "127.0.0.1", false).await;
    for variable in ["NATS_CA", "SSL_CERT_FILE"] {
        let url = format!("tls://{}", server.address());
        serves(&project, |it: Sandpost| it.env("NATS_URL", &url).env(variable, "server-ca.pem")).await;
    }
}

#[tokio::test]
async fn a_server_with_an_unknown_authority_or_another_name_is_refused() {
    for (table, name) in
        [("", "127.0.0.1"), ("tls.ca = 'stranger-ca.pem'", "127.0.0.1"), ("tls.ca = 'server-ca.pem'", "other")]
    {
        let (project, server) = set_up(table, name, false).await;
        is_refused(&project, "certificate", |it: Sandpost| it.on(&server)).await;
    }
}

#[tokio::test]
async fn a_host_that_is_told_to_use_tls_never_falls_back_to_plain_text() {
    let (server, project) = (Server::start().await, project_with(""));
    issue(&project, "server", "127.0.0.1");
    is_refused(&project, "cannot connect", |it: Sandpost| it.on(&server).env("NATS_CA", "server-ca.pem")).await;
    is_refused(&project, "cannot connect", |it: Sandpost| it.env("NATS_URL", &format!("tls://{}", server.address())))
        .await;
}

#[tokio::test]
async fn mutual_tls_takes_only_a_certificate_from_the_servers_authority() {
    let table = "tls = { ca = 'server-ca.pem', cert = 'client.pem', key = 'client.key' }";
    let (project, server) = set_up(table, "127.0.0.1", true).await;
    let log = serves(&project, |it: Sandpost| it.on(&server)).await;
    let key = std::fs::read_to_string(project.path("client.key")).unwrap();
    assert!(!log.contains(key.lines().nth(1).unwrap()), "{log}");

    let (project, server) = set_up("tls.ca = 'server-ca.pem'", "127.0.0.1", true).await;
    let showing = |it: Sandpost, name: &str| {
        it.on(&server).env("NATS_CERT", &format!("{name}.pem")).env("NATS_KEY", &format!("{name}.key"))
    };
    serves(&project, |it| showing(it, "client")).await;
    is_refused(&project, "cannot connect", |it| showing(it, "stranger")).await;
    is_refused(&project, "cannot connect", |it: Sandpost| it.on(&server)).await;
}

#[tokio::test]
async fn a_certificate_without_its_key_stops_the_start() {
    let output = project_with("").sandpost(&["run"]).env("NATS_CERT", "client.pem").output().await.exits(1);
    assert!(output.stderr.contains("NATS_KEY"), "{output:?}");
}

#[tokio::test]
async fn renewed_certificates_are_read_at_the_next_connect() {
    let table = "tls = { ca = 'server-ca.pem', cert = 'client.pem', key = 'client.key' }";
    let (project, mut server) = set_up(table, "127.0.0.1", true).await;
    let (_host, admin) = Admin::run(project.sandpost(&["run"]).on(&server)).await;
    server.kill();
    admin.readiness_becomes(503, "no connection").await;
    issue(&project, "server", "127.0.0.1");
    issue(&project, "client", "client");
    server.restart().await;
    admin.readiness_becomes(200, "ready").await;
}

mod since_2_10 {
    use super::*;

    #[tokio::test]
    async fn a_server_that_wants_the_handshake_first_is_reached_with_tls_first_and_named_without() {
        for first in [true, false] {
            let project = project_with(&format!("tls = {{ ca = 'server-ca.pem', first = {first} }}"));
            issue(&project, "server", "127.0.0.1");
            let [cert, key] = ["server.pem", "server.key"].map(|file| project.path(file));
            let config =
                format!("tls {{ cert_file: {cert:?}, key_file: {key:?}, handshake_first: true, timeout: 60 }}");
            let server = server_with(&config).await;
            if first {
                serves(&project, |it: Sandpost| it.on(&server)).await;
            } else {
                let output = project.sandpost(&["status"]).on(&server).output().await.exits(1);
                assert!(output.stderr.contains("tls.first"), "{output:?}");
            }
        }
    }
}
