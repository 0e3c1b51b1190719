//! An interceptor that times what it wraps. Outputs get an `Elapsed-Micros` header, and a failure is logged.

use std::time::UNIX_EPOCH;

use sandpost_sdk::{Event, Interceptor, Outcome, Result, Verdict, clock, interceptor, log};

/// `leave` may run in another instance, so the start travels with the event.
const STARTED: &str = "Sandpost-Local-Started";

struct Timer;

#[interceptor]
impl Interceptor for Timer {
    fn enter(mut event: Event) -> Result<Verdict> {
        event.set_header(STARTED, now_micros().to_string());
        Ok(Verdict::Proceed(event))
    }

    fn leave(event: Event, outcome: Outcome) -> Outcome {
        let Some(started) = event.header(STARTED).and_then(|started| started.parse().ok()) else { return outcome };
        let elapsed = now_micros().saturating_sub(started).to_string();
        let messages = outcome.inspect_err(|failure| log::warn!("failed after {elapsed} µs: {failure}"))?;
        Ok(messages.into_iter().map(|message| message.with_header("Elapsed-Micros", &elapsed)).collect())
    }
}

fn now_micros() -> u128 {
    clock::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use sandpost_sdk::{Failure, Message, testing};

    use super::*;

    fn around_250_micros(outcome: Outcome) -> Outcome {
        testing::set_time(UNIX_EPOCH + Duration::from_micros(1000));
        let Verdict::Proceed(event) = Timer::enter(Event::new("a", ""))? else { panic!("the timer stopped the event") };
        testing::set_time(UNIX_EPOCH + Duration::from_micros(1250));
        Timer::leave(event, outcome)
    }

    #[test]
    fn outputs_carry_the_time_that_the_handler_took() {
        let output = Message::new("b", "");
        assert_eq!(around_250_micros(Ok(vec![output.clone()])), Ok(vec![output.with_header("Elapsed-Micros", "250")]));
    }

    #[test]
    fn a_failure_is_logged_and_passed_on() {
        assert_eq!(around_250_micros(Err(Failure::reject("no"))), Err(Failure::reject("no")));
        assert_eq!(testing::logs(), [(log::Level::Warn, "failed after 250 µs: no".into())]);
    }
}
