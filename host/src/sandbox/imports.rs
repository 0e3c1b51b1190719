//! The `log`, `config` and `request` imports.

use std::time::Duration;

use sandpost_core::{
    event::Post,
    grants::CallError,
    header::{self, Header},
    output,
};

use super::{
    bindings::{self, config, errors, log, request, types},
    console::{self, MAX_MESSAGE_BYTES},
    guest::Guest,
    yielding::give_way_if_due,
};

const DEFAULT_WAIT: Duration = Duration::from_secs(5);

impl types::Host for Guest {}

impl errors::Host for Guest {}

impl log::Host for Guest {
    async fn log(&mut self, level: log::Level, message: String) {
        console::log(&self.profile, self.call(), level, &message);
        give_way_if_due().await;
    }

    async fn explain_trap(&mut self, reason: String) {
        self.last_words = Some(self.profile.secrets.excerpt(&reason, MAX_MESSAGE_BYTES));
        give_way_if_due().await;
    }
}

impl config::Host for Guest {
    async fn get(&mut self) -> String {
        give_way_if_due().await;
        self.profile.spec.config.clone()
    }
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
        headers.extend(call.caller.mark_for(&subject));
        let request = Post { subject, headers, payload: payload.into() };
        let response = self.bus().requests.send(request, self.wait(timeout_ms)).await?;
        Ok(request::Response { headers: bindings::give_headers(response.headers), payload: response.payload.into() })
    }
}
