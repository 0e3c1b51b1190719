//! Each kind of login, right and wrong, on a server that demands it; and which setting beats which.

use nkeys::KeyPair;
use sandpost_tests::{Sandpost, Server};

use super::admin::Admin;
use super::{CORE, is_refused, project_with, server_with, serves};
use crate::cast::{cast, manifest};
use crate::operator::Operator;

const RIGHT: &str = "right-horse-battery";
const WRONG: &str = "wrong-horse-battery";
const REFUSED: &str = "authorization";

/// One way to hand a secret to the host. In each text, `SECRET` stands for it.
#[derive(Default)]
struct Way {
    in_url: &'static str,
    table: &'static str,
    variables: &'static [(&'static str, &'static str)],
}

impl Way {
    fn table(table: &'static str) -> Self {
        Self { table, ..Self::default() }
    }

    fn variables(variables: &'static [(&'static str, &'static str)]) -> Self {
        Self { variables, ..Self::default() }
    }

    fn url(in_url: &'static str) -> Self {
        Self { in_url, ..Self::default() }
    }

    /// The file `secret` holds the secret too. No log may hold any of its lines.
    async fn try_on(&self, server: &Server, secret: &str, is_right: bool) {
        let fill = |text: &str| text.replace("SECRET", secret);
        let project =
            project_with(&format!("url = 'nats://{}{}'\n{}", fill(self.in_url), server.address(), fill(self.table)));
        project.write("secret", secret);
        let connect =
            |command| self.variables.iter().fold(command, |it: Sandpost, (name, value)| it.env(name, &fill(value)));
        let log = if is_right { serves(&project, connect).await } else { is_refused(&project, REFUSED, connect).await };
        assert!(secret.lines().all(|line| line.is_empty() || !log.contains(line)), "a secret is logged:\n{log}");
    }
}

async fn only_the_right_secret_logs_in(config: &str, [right, wrong]: [&str; 2], ways: &[Way]) {
    let server = server_with(config).await;
    for way in ways {
        way.try_on(&server, right, true).await;
        way.try_on(&server, wrong, false).await;
    }
    Way::default().try_on(&server, wrong, false).await;
}

fn password_config(password: &str) -> String {
    format!("authorization {{ user: ann, password: {password:?} }}")
}

#[tokio::test]
async fn a_user_and_password_log_in() {
    let ways = [
        Way::url("ann:SECRET@"),
        Way::table("user = 'ann'\npassword = 'SECRET'"),
        Way::table("user = 'ann'\npassword = '${file:secret}'"),
        Way::variables(&[("NATS_USER", "ann"), ("NATS_PASSWORD", "SECRET")]),
    ];
    only_the_right_secret_logs_in(&password_config(RIGHT), [RIGHT, WRONG], &ways).await;
}

#[tokio::test]
async fn a_password_in_a_url_is_percent_decoded() {
    let server = server_with(&password_config("p@ss/w,rd")).await;
    Way::url("ann:SECRET@").try_on(&server, "p%40ss%2Fw%2Crd", true).await;
}

#[tokio::test]
async fn a_url_that_cannot_be_read_is_refused_without_showing_its_password() {
    for url in ["nats://ann:horse/battery@127.0.0.1:1", "http://ann:horse@127.0.0.1:1", "nats://ann:horse@"] {
        let output = project_with("").sandpost(&["run", "--nats", url]).output().await.exits(1);
        assert!(output.stderr.contains("URL") && !output.stderr.contains("horse"), "{output:?}");
    }
}

#[tokio::test]
async fn a_token_logs_in() {
    let ways = [Way::url("SECRET@"), Way::table("token = 'SECRET'"), Way::variables(&[("NATS_TOKEN", "SECRET")])];
    only_the_right_secret_logs_in(&format!("authorization {{ token: {RIGHT:?} }}"), [RIGHT, WRONG], &ways).await;
}

#[tokio::test]
async fn an_nkey_logs_in() {
    let [known, stranger] = [KeyPair::new_user(), KeyPair::new_user()];
    let config = format!("authorization {{ users: [{{ nkey: {} }}] }}", known.public_key());
    let ways =
        [Way::table("nkey = 'SECRET'"), Way::table("nkey = 'secret'"), Way::variables(&[("NATS_NKEY", "secret")])];
    only_the_right_secret_logs_in(&config, [&known.seed().unwrap(), &stranger.seed().unwrap()], &ways).await;
}

#[tokio::test]
async fn a_creds_file_logs_in() {
    let operator = Operator::unlimited();
    let ways = [Way::table("creds = 'secret'"), Way::variables(&[("NATS_CREDS", "secret")])];
    only_the_right_secret_logs_in(&operator.config, [&operator.creds(), &Operator::unlimited().creds()], &ways).await;
}

#[tokio::test]
async fn a_renewed_creds_file_is_read_at_the_next_connect() {
    let [first, second] = [Operator::unlimited(), Operator::unlimited()];
    let configs = [&first.config, &second.config].map(String::as_str);
    a_renewed_secret_logs_in("creds = 'secret'", configs, [&first.creds(), &second.creds()]).await;
}

#[tokio::test]
async fn a_renewed_token_or_password_is_read_at_the_next_connect() {
    let tokens = [WRONG, RIGHT].map(|token| format!("authorization {{ token: {token:?} }}"));
    a_renewed_secret_logs_in("token = '${file:secret}'", tokens.each_ref().map(String::as_str), [WRONG, RIGHT]).await;
    let passwords = [WRONG, RIGHT].map(password_config);
    let table = "user = 'ann'\npassword = '${file:secret}'";
    a_renewed_secret_logs_in(table, passwords.each_ref().map(String::as_str), [WRONG, RIGHT]).await;
}

/// The server takes only the first secret, and after a restart only the second.
async fn a_renewed_secret_logs_in(table: &str, configs: [&str; 2], secrets: [&str; 2]) {
    let server = server_with(configs[0]).await;
    let project = cast(&format!("[nats]\n{table}\n{CORE}"), "desk=reply", "");
    project.write("secret", secrets[0]);
    let (host, admin) = Admin::run(project.sandpost(&["run"]).on(&server)).await;

    let _server = server.config(configs[1]).started().await;
    admin.readiness_becomes(503, "uthorization").await;
    project.write("secret", secrets[1]);
    admin.readiness_becomes(200, "ready").await;
    project.set_manifest(&manifest(&format!("max_hops = 3\n[nats]\n{table}\n{CORE}"), "desk=reply"));
    host.wait_for_log(&["loaded manifest"]).await;
    assert_eq!(host.lines(&["needs a restart"]), [""; 0]);
}

#[tokio::test]
async fn a_missing_or_empty_login_file_stops_the_start_and_is_named() {
    for table in ["creds = 'absent.file'", "nkey = 'absent.file'", "creds = 'empty.file'", "nkey = 'empty.file'"] {
        let project = project_with(table);
        project.write("empty.file", "");
        let output = project.sandpost(&["run"]).output().await.exits(1);
        assert!(output.stderr.contains(table.split('\'').nth(1).unwrap()), "{output:?}");
    }
}

#[tokio::test]
async fn the_flag_beats_the_manifest_which_beats_the_variables() {
    let server = server_with(&password_config(RIGHT)).await;
    let url = |password| format!("nats://ann:{password}@{}", server.address());
    let table = |password| format!("user = 'ann'\npassword = '{password}'");
    let variables = |command: Sandpost| command.env("NATS_USER", "ann").env("NATS_PASSWORD", WRONG);

    serves(&project_with(""), |it: Sandpost| variables(it).env("NATS_URL", &url(RIGHT))).await;
    serves(&project_with(&table(RIGHT)), |it: Sandpost| variables(it).env("NATS_URL", &url(WRONG))).await;
    serves(&project_with(&format!("url = '{}'", url(RIGHT))), |it: Sandpost| it.env("NATS_URL", &url(WRONG))).await;
    let all_wrong = project_with(&format!("url = '{}'\n{}", url(WRONG), table(WRONG)));
    serves(&all_wrong, |it: Sandpost| variables(it).args(&["--nats", &url(RIGHT)])).await;
}

#[tokio::test]
async fn a_host_whose_login_is_revoked_is_unready_until_it_is_restored() {
    let mut server = server_with(&password_config(RIGHT)).await;
    let project = project_with(&format!("user = 'ann'\npassword = '{RIGHT}'"));
    let (host, admin) = Admin::run(project.sandpost(&["run"]).on(&server)).await;
    server = server.config(&password_config(WRONG)).started().await;
    host.wait_for_log(&["uthorization"]).await;
    admin.readiness_becomes(503, "no connection").await;
    let _server = server.config(&password_config(RIGHT)).started().await;
    admin.readiness_becomes(200, "ready").await;
}
