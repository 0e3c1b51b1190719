//! The `log`, `config` and `request` imports.

use std::time::Duration;

use sandpost_core::{
    event::Post,
    grants::CallError,
    header::{self, Header},
    output,
};
use wasmtime::Engine;

use super::{
    bindings::{self, errors, log, request, types},
    guest::Guest,
    guest_log::{self, MAX_MESSAGE_BYTES},
    yielding::YieldingLinker,
};

const LOG: &str = "sandpost:plugin/log@0.1.0";
const CONFIG: &str = "sandpost:plugin/config@0.1.0";

const DEFAULT_WAIT: Duration = Duration::from_secs(5);

impl types::Host for Guest {}

impl errors::Host for Guest {}

/// Links `log` and `config`, which are all that the smallest guests import, so that those guests need no call hook.
pub fn log_and_config(engine: &Engine) -> wasmtime::Result<YieldingLinker> {
    let mut linker = YieldingLinker::new(engine);
    linker.define(LOG, "log", |guest, (level, message): (log::Level, String)| {
        guest_log::log(&guest.profile, guest.call(), level, &message);
    })?;
    linker.define(LOG, "explain-trap", |guest, (reason,): (String,)| {
        guest.trap_reason = Some(guest.profile.secrets.excerpt(&reason, MAX_MESSAGE_BYTES));
    })?;
    linker.define(CONFIG, "get", |guest, (): ()| (guest.profile.spec.config.clone(),))?;
    Ok(linker)
}

impl Guest {
    /// How long an outgoing call may wait. The plugin's own timeout ends it in any case.
    pub fn wait(&self, timeout_ms: Option<u64>) -> Duration {
        timeout_ms.map_or(DEFAULT_WAIT, Duration::from_millis).min(self.profile.spec.timeout * 2)
    }
}

impl request::Host for Guest {
    async fn send(
        &mut self,
        subject: String,
        headers: Vec<types::Header>,
        payload: Vec<u8>,
        timeout_ms: Option<u64>,
    ) -> Result<request::Response, errors::CallError> {
        self.profile.spec.grants.check_request(&subject)?;
        let call = self.call().clone();
        let mut headers = bindings::take_headers(headers);
        output::prepare_headers(&mut headers, &call.trace, &[]).map_err(CallError::invalid)?;
        headers.push(Header::new(header::HOPS, call.event.hops().saturating_add(1).to_string()));
        headers.extend(call.context.reentry_header(&subject));
        let request = Post { subject, headers, payload: payload.into() };
        let response = self.bus().requests.send(request, self.wait(timeout_ms)).await?;
        Ok(request::Response { headers: bindings::give_headers(response.headers), payload: response.payload.into() })
    }
}

#[cfg(test)]
mod tests {
    use wasmtime::component::Component;

    use super::*;

    fn needs_hook(interface: &str, items: &str) -> bool {
        let engine = Engine::default();
        let bytes = wat::parse_str(format!(r#"(component (import "{interface}" (instance {items})))"#)).unwrap();
        log_and_config(&engine).unwrap().needs_hook(&Component::from_binary(&engine, &bytes).unwrap())
    }

    #[test]
    fn only_a_function_that_does_not_yield_by_itself_costs_a_guest_the_hook() {
        let get = r#"(export "get" (func (result string)))"#;
        assert!(!needs_hook(CONFIG, get));
        assert!(!needs_hook(LOG, r#"(export "explain-trap" (func (param "reason" string)))"#));
        assert!(!needs_hook("sandpost:plugin/types@0.1.0", r#"(type $t (enum "a")) (export "t" (type (eq $t)))"#));
        assert!(needs_hook(CONFIG, &format!(r#"{get} (export "added-later" (func))"#)));
        assert!(needs_hook("wasi:random/random@0.2.0", r#"(export "get-random-u64" (func (result u64)))"#));
    }
}
