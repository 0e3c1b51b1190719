//! Hears of every call of the ordered route's handler.
//!
//! The guest begins each call with an HTTP request that goes around the proxies, and waits for the answer. So no call
//! has any effect before it is on record, whatever then befalls its host, and both hosts' calls fall in one order. A
//! log line would not do: a host that is killed loses its last ones.

use sandpost_tests::Mock;

use super::calls::{Call, Exception, History};

pub struct CallLog {
    mock: Mock,
    history: History,
}

impl CallLog {
    pub async fn start() -> Self {
        Self { mock: Mock::start().await, history: History::default() }
    }

    /// Lines for a host's manifest. The timeout is long, so that a slow answer costs no event an attempt.
    pub fn settings_for(&self, host: usize) -> String {
        let origin = self.mock.origin();
        format!(
            "plugin.flaky.config.report_calls_to = '{origin}/{host}'
            plugin.flaky.allow.http = ['{origin}']
            plugin.flaky.timeout = '10m'\n"
        )
    }

    /// All that has happened so far.
    pub fn history(&mut self) -> &History {
        for request in self.mock.take_calls() {
            let (host, number) = request.path[1..].split_once('/').unwrap();
            self.history.calls.push(Call { host: host.parse().unwrap(), number: number.parse().unwrap() });
        }
        &self.history
    }

    /// Notes that the cause of an exception has just ended, and had begun after `calls_before` calls.
    pub fn allow(&mut self, exception: Exception, calls_before: usize) {
        let during = calls_before..self.history().calls.len();
        self.history.exceptions.push((exception, during));
    }
}
