//! Says of every route whether it takes an event, and if not, why not.

use serde::Serialize;

use crate::{
    event::Event,
    facts::Facts,
    matching::{Matches, has_type},
    route::{Route, Subscription},
    text::quoted,
};

#[derive(Debug, Serialize)]
pub struct Verdict<'r> {
    pub route: &'r str,
    pub matches: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub interceptors: Vec<&'r str>,
    /// Stages in order, each with the steps that run side by side.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<Vec<&'r str>>,
}

const FAILS: &str = "goes to the failed queue";

impl Verdict<'_> {
    /// Whether the route handles the event or fails it.
    pub fn decides(&self) -> bool {
        self.reason.as_ref().is_none_or(|reason| reason.starts_with(FAILS))
    }
}

/// The matcher itself gives the verdicts; only the reasons are worked out here.
pub fn explain<'r>(subscription: &'r Subscription, event: &Event) -> Vec<Verdict<'r>> {
    let top = &subscription.route;
    // As in a host, the key and the match each have a budget of their own.
    let facts = || Facts::new(event, &subscription.reads);
    let keyless = subscription.order_key(&facts()).err().map(|why| format!("{FAILS}: {why}"));
    let delivered = top.subject.matches(&event.subject) && keyless.is_none();
    let taken = if delivered { Matches::find(top, &facts()).leaves.into_vec() } else { Vec::new() };
    let mut verdicts = Vec::new();
    visit(top, None, &facts(), &taken, &mut verdicts);
    if top.subject.matches(&event.subject) && keyless.is_some() {
        for verdict in &mut verdicts {
            verdict.reason = keyless.clone();
        }
    }
    verdicts
}

fn visit<'r>(route: &'r Route, shut_by: Option<&str>, facts: &Facts<'_>, taken: &[&Route], out: &mut Vec<Verdict<'r>>) {
    let matches = route.leaves().any(|leaf| taken.iter().any(|other| std::ptr::eq(*other, leaf)));
    let obstacle = shut_by.map(|parent| format!("`{parent}` does not take it")).or_else(|| obstacle(route, facts));
    let shut_by = shut_by.or((!matches && (obstacle.is_some() || route.fallback)).then_some(&route.path));
    let reason = obstacle.unwrap_or_else(|| match (route.fallback, route.children().is_empty()) {
        (true, true) => "it is a fallback, and a sibling took the event".into(),
        (true, false) => "it is a fallback, and a sibling took the event or none of its own routes does".into(),
        (false, _) => "none of its nested routes takes it".into(),
    });
    let mut verdict = Verdict {
        route: &route.path,
        matches,
        reason: (!matches).then_some(reason),
        interceptors: vec![],
        steps: vec![],
    };
    if matches && route.children().is_empty() {
        verdict.interceptors = route.interceptors.iter().map(|plugin| plugin.name.as_str()).collect();
        verdict.steps =
            route.stages().iter().map(|stage| stage.iter().map(|step| step.name.as_str()).collect()).collect();
    }
    out.push(verdict);
    for child in route.children() {
        visit(child, shut_by, facts, taken, out);
    }
}

fn obstacle(route: &Route, facts: &Facts<'_>) -> Option<String> {
    let conditions = || -> Result<Option<String>, String> {
        if !has_type(route, facts)? {
            let found = facts.text(&route.type_from)?.map_or("missing".to_owned(), |name| quoted(&name));
            let from = &route.type_from.source;
            let wanted = route.types.join("` or `");
            return Ok(Some(format!("the type (`{from}`) is {found}, not `{wanted}`")));
        }
        match &route.when {
            Some(when) if !facts.holds(when)? => Ok(Some(format!("`when` does not hold: {}", when.source))),
            _ => Ok(None),
        }
    };
    if !route.subject.matches(facts.subject()) {
        return Some(format!("the subject is not in `{}`", route.subject));
    }
    conditions().unwrap_or_else(|why| Some(format!("{FAILS}: {why}")))
}
