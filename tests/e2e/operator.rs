//! A throwaway operator with one account, for servers that take credentials files.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use nkeys::KeyPair;
use serde_json::{Value, json};

pub struct Operator {
    /// What a server needs to trust it.
    pub config: String,
    account: KeyPair,
}

impl Operator {
    pub fn unlimited() -> Self {
        Self::with_jetstream(json!({"disk_storage": -1, "mem_storage": -1}))
    }

    /// `limits` are the account's for JetStream.
    pub fn with_jetstream(mut limits: Value) -> Self {
        let operator = KeyPair::new_operator();
        let system = KeyPair::new_account();
        let account = KeyPair::new_account();
        for unlimited in ["conn", "subs", "data", "payload"] {
            limits[unlimited] = (-1).into();
        }
        let config = format!(
            "operator: {:?}\nsystem_account: {1}\nresolver: MEMORY\nresolver_preload: {{ {1}: {2:?}, {3}: {4:?} }}",
            jwt(&operator, &operator, json!({"type": "operator"})),
            system.public_key(),
            jwt(&operator, &system, json!({"type": "account"})),
            account.public_key(),
            jwt(&operator, &account, json!({"type": "account", "limits": limits})),
        );
        Self { config, account }
    }

    /// A credentials file for a new user of the account.
    pub fn creds(&self) -> String {
        let user = KeyPair::new_user();
        let block = |name, text: String| format!("-----BEGIN {name}-----\n{text}\n------END {name}------\n\n");
        let token = jwt(&self.account, &user, json!({"type": "user", "subs": -1, "data": -1, "payload": -1}));
        block("NATS USER JWT", token) + &block("USER NKEY SEED", user.seed().unwrap())
    }
}

fn jwt(issuer: &KeyPair, subject: &KeyPair, mut nats: Value) -> String {
    nats["version"] = 2.into();
    let claims = json!({"iat": 1, "iss": issuer.public_key(), "sub": subject.public_key(), "nats": nats});
    let parts = [json!({"typ": "JWT", "alg": "ed25519-nkey"}), claims];
    let signed = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(issuer.sign(signed.as_bytes()).unwrap()))
}
