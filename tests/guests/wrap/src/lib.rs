//! An interceptor that does as it is cued. It signs the event on the way in, and each output on the way out.

use cue::Cue;
use sandpost_sdk::{Event, Failure, Interceptor, Outcome, Result, Verdict, interceptor};

struct Wrap;

#[interceptor]
impl Interceptor for Wrap {
    fn enter(event: Event) -> Result<Verdict> {
        let cue = Cue::of(&event)?;
        cue.announce();
        let event = event.with_header("Sandpost-Local-Entered", cue.name);
        match cue.verb.as_str() {
            "stop" => Ok(Verdict::Done(vec![cue.report(&event)])),
            "rewrite" => {
                let (id, subject) = ("forged".into(), "rewritten".into());
                Ok(Verdict::Proceed(Event { id, subject, attempt: 99, payload: "rewritten".into(), ..event }))
            }
            "append" => Ok(Verdict::Proceed(Event { payload: [&event.payload[..], b"+"].concat(), ..event })),
            _ => cue.perform(&event).map(|_| Verdict::Proceed(event)),
        }
    }

    fn leave(event: Event, outcome: Outcome) -> Outcome {
        let cue = Cue::of(&event)?;
        let messages = match (cue.verb.as_str(), outcome) {
            ("recover", Err(failure)) => vec![cue.report(&event).with_header("Recovered", failure.reason)],
            ("veto", Ok(_)) => return Err(Failure::reject("vetoed")),
            ("panic-leaving", _) => panic!("{} tripped on the way out", cue.name),
            ("add", Ok(messages)) => [messages, vec![cue.report(&event)]].concat(),
            ("stray", Ok(_)) => vec![cue.report_to("elsewhere", &event)],
            (_, outcome) => outcome?,
        };
        Ok(messages.into_iter().map(|message| message.with_header("Left", cue.name)).collect())
    }
}
