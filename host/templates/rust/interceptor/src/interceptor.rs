use sandpost_sdk::{Event, Interceptor, OrReject, Outcome, Result, Verdict, interceptor};

struct Tenancy;

#[interceptor]
impl Interceptor for Tenancy {
    fn enter(event: Event) -> Result<Verdict> {
        event.header("Tenant").or_reject("no Tenant header")?;
        Ok(Verdict::Proceed(event))
    }

    fn leave(event: Event, outcome: Outcome) -> Outcome {
        let tenant = event.header("Tenant").unwrap_or_default();
        Ok(outcome?.into_iter().map(|message| message.with_header("Tenant", tenant)).collect())
    }
}
