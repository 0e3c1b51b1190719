use sandpost_sdk::{Event, Failure, Interceptor, Outcome, Result, Verdict, interceptor};

use crate::out;

struct Gate;

#[interceptor]
impl Interceptor for Gate {
    fn enter(mut event: Event) -> Result<Verdict> {
        match event.header("Gate") {
            Some("done") => return out("stopped").map(Verdict::Done),
            Some("reject") => return Err(Failure::reject("barred")),
            Some("crash") => panic!("boom"),
            _ => {}
        }
        event.set_header("X-Seen", "yes");
        event.payload.insert(0, b'>');
        Ok(Verdict::Proceed(event))
    }

    fn leave(event: Event, outcome: Outcome) -> Outcome {
        let seen = event.header("X-Seen").unwrap_or_default();
        match outcome {
            Err(failure) if event.header("Gate") == Some("recover") => out(failure.reason),
            _ => Ok(outcome?.into_iter().map(|message| message.with_header("X-Left", seen)).collect()),
        }
    }
}
