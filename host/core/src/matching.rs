//! Finds the routes that take an event. Subjects and types are looked up, so their number costs nothing.

use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;

use crate::{
    expression::Expression,
    facts::Facts,
    route::{Body, Route},
    subject::PatternMap,
};

#[derive(Debug, Default)]
pub struct Matches<'r> {
    /// In the manifest's order.
    pub leaves: SmallVec<[&'r Route; 2]>,
    /// The first route whose expression could not be evaluated, and why.
    pub unreadable: Option<(&'r Route, String)>,
    /// How many routes took the event or could not be evaluated. Either keeps it from a fallback.
    claims: usize,
}

/// Matches that borrow nothing, and so can come back from another thread.
pub struct MatchedPaths {
    leaves: Vec<String>,
    unreadable: Option<(String, String)>,
    claims: usize,
}

impl MatchedPaths {
    /// `top` must be the route that the matches were found in.
    pub fn within(self, top: &Route) -> Matches<'_> {
        let route = |path: String| top.find(&path).expect("the path came from this route");
        Matches {
            leaves: self.leaves.into_iter().map(route).collect(),
            unreadable: self.unreadable.map(|(path, why)| (route(path), why)),
            claims: self.claims,
        }
    }
}

impl<'r> Matches<'r> {
    /// Matches an event that `route`'s subscription delivered.
    pub fn find(route: &'r Route, facts: &Facts<'_>) -> Self {
        let mut matches = Self::default();
        match has_type(route, facts) {
            Ok(true) => matches.enter(route, facts),
            Ok(false) => {}
            Err(why) => matches.cannot_read(route, why),
        }
        matches
    }

    pub fn into_paths(self) -> MatchedPaths {
        MatchedPaths {
            leaves: self.leaves.iter().map(|leaf| leaf.path.clone()).collect(),
            unreadable: self.unreadable.map(|(route, why)| (route.path.clone(), why)),
            claims: self.claims,
        }
    }

    /// Goes on with a route whose subject and type fit.
    fn enter(&mut self, route: &'r Route, facts: &Facts<'_>) {
        match (route.when.as_ref().map_or(Ok(true), |when| facts.holds(when)), &route.body) {
            (Ok(false), _) => {}
            (Err(why), _) => self.cannot_read(route, why),
            (Ok(true), Body::Stages(_)) => {
                self.leaves.push(route);
                self.claims += 1;
            }
            (Ok(true), Body::Nested(nested)) => {
                let before = self.claims;
                for tier in &nested.tiers {
                    if self.claims == before {
                        self.enter_tier(route, tier, facts);
                    }
                }
            }
        }
    }

    fn enter_tier(&mut self, parent: &'r Route, tier: &PatternMap<Siblings>, facts: &Facts<'_>) {
        let routes = parent.children();
        let mut candidates: Vec<usize> = Vec::new();
        tier.visit(facts.subject(), &mut |siblings| {
            candidates.extend(&siblings.untyped);
            for group in &siblings.typed {
                match facts.text(&group.type_from) {
                    Ok(name) => candidates.extend(name.and_then(|name| group.by_type.get(&name)).into_iter().flatten()),
                    Err(why) => self.cannot_read(group.only.map_or(parent, |only| &routes[only]), why),
                }
            }
        });
        candidates.sort_unstable();
        candidates.dedup();
        for index in candidates {
            self.enter(&routes[index], facts);
        }
    }

    fn cannot_read(&mut self, route: &'r Route, why: String) {
        self.unreadable.get_or_insert((route, why));
        self.claims += 1;
    }
}

pub(crate) fn has_type(route: &Route, facts: &Facts<'_>) -> Result<bool, String> {
    Ok(route.types.is_empty() || facts.text(&route.type_from)?.is_some_and(|name| route.types.contains(&name)))
}

/// The routes directly inside another.
#[derive(Debug)]
pub struct Nested {
    routes: Vec<Route>,
    by_name: HashMap<String, usize>,
    /// The ordinary routes, then fallbacks from narrow to wide. The first tier to take an event keeps it.
    tiers: Vec<PatternMap<Siblings>>,
}

/// The routes of one tier that share a subject.
#[derive(Debug, Default)]
struct Siblings {
    untyped: Vec<usize>,
    typed: Vec<TypeGroup>,
}

#[derive(Debug)]
struct TypeGroup {
    type_from: Arc<Expression>,
    by_type: HashMap<String, Vec<usize>>,
    /// The group's route, if it has just one.
    only: Option<usize>,
}

impl Nested {
    pub fn new(routes: Vec<Route>) -> Self {
        let mut tiers = std::collections::BTreeMap::<_, PatternMap<Siblings>>::new();
        for (index, route) in routes.iter().enumerate() {
            let tier = tiers.entry(tier_of(route)).or_default();
            tier.slot(&route.subject).get_or_insert_default().add(index, route);
        }
        let name = |route: &Route| route.path.rsplit('.').next().unwrap_or_default().to_owned();
        let by_name = routes.iter().map(name).zip(0..).collect();
        Self { routes, by_name, tiers: tiers.into_values().collect() }
    }

    pub fn routes(&self) -> &[Route] {
        &self.routes
    }

    pub fn named(&self, name: &str) -> Option<&Route> {
        self.by_name.get(name).map(|&index| &self.routes[index])
    }
}

pub(crate) fn tier_of(route: &Route) -> Option<Vec<u8>> {
    route.fallback.then(|| route.subject.generality())
}

impl Siblings {
    fn add(&mut self, index: usize, route: &Route) {
        if route.types.is_empty() {
            self.untyped.push(index);
            return;
        }
        let known = self.typed.iter().position(|group| group.type_from.source == route.type_from.source);
        let at = known.unwrap_or_else(|| {
            self.typed.push(TypeGroup { type_from: route.type_from.clone(), by_type: HashMap::default(), only: None });
            self.typed.len() - 1
        });
        self.typed[at].only = known.is_none().then_some(index);
        for name in &route.types {
            self.typed[at].by_type.entry(name.clone()).or_default().push(index);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fmt::Write;

    use super::*;
    use crate::{
        event::Event,
        manifest::tests::parse,
        subject::{
            Pattern,
            tests::{all_subjects, random_pattern},
        },
    };

    fn write_routes(toml: &mut String, table: &str, parent: &Pattern, depth: u8, rng: &mut fastrand::Rng) {
        for name in 0..rng.u8(1..5) {
            let table = format!("{table}.route.r{name}");
            let subject = Some(random_pattern(rng)).filter(|subject| parent.covers(subject)).unwrap_or(parent.clone());
            let narrowing = rng.choice(["", "", "type = 'x'", "type = ['x', 'y']", "when = 'data.n > 1'"]).unwrap();
            writeln!(toml, "[{table}]\nsubject = '{subject}'\nfallback = {}\n{narrowing}", rng.u8(..3) == 0).unwrap();
            if depth > 0 && rng.bool() {
                write_routes(toml, &table, &subject, depth - 1, rng);
            } else {
                toml.push_str("handler = 'h'\n");
            }
        }
    }

    /// The rules as the manual words them, with no index and no CEL.
    fn naive(route: &Route, subject: &str, kind: &str, n: u8) -> Vec<String> {
        let typed = route.types.is_empty() || route.types.iter().any(|name| name == kind);
        if !route.subject.captures(subject) || !typed || (route.when.is_some() && n <= 1) {
            return Vec::new();
        }
        let takers = route.children().iter().map(|child| (child, naive(child, subject, kind, n)));
        let mut takers: Vec<_> = takers.filter(|(_, leaves)| !leaves.is_empty()).collect();
        let shape = |route: &Route| route.subject.as_str().replace(['a', 'b'], "0").replace('*', "1").replace('>', "2");
        let best = takers.iter().map(|(child, _)| child.fallback.then(|| shape(child))).min();
        takers.retain(|(child, _)| Some(child.fallback.then(|| shape(child))) == best);
        let own = route.children().is_empty().then(|| route.path.clone());
        own.into_iter().chain(takers.into_iter().flat_map(|(_, leaves)| leaves)).collect()
    }

    #[test]
    fn the_indexed_matcher_agrees_with_a_naive_one() {
        let mut taken = 0;
        for seed in 0..100 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut toml = "[route.top]\nsubject = '>'\n".to_owned();
            write_routes(&mut toml, "route.top", &Pattern::trusted(">"), 2, &mut rng);
            let top = &parse(&toml).subscriptions[0];
            for subject in all_subjects() {
                let kind = rng.choice(["x", "y", "z"]).unwrap();
                let n = rng.u8(..4);
                let payload = format!(r#"{{"type":"{kind}","n":{n}}}"#).into();
                let event = Event { subject: subject.clone(), payload, ..Event::default() };
                let matches = Matches::find(&top.route, &Facts::new(&event, &top.reads));
                let paths: Vec<_> = matches.leaves.iter().map(|leaf| leaf.path.clone()).collect();
                assert_eq!(paths, naive(&top.route, &subject, kind, n), "seed {seed}: {event:?}\n{toml}");
                taken += paths.len();
            }
        }
        assert!(taken > 1_000, "only {taken} matches were compared");
    }

    #[test]
    fn an_unreadable_event_reaches_siblings_that_need_not_read_it_but_no_fallback() {
        let manifest = parse(
            "[route.top]\nsubject = 'a'\nroute.typed = { type = 'x', handler = 'h' }\n\
             route.raw = { handler = 'h' }\nroute.rest = { fallback = true, handler = 'h' }",
        );
        let top = &manifest.subscriptions[0];
        let event = Event { subject: "a".into(), payload: "?".into(), ..Event::default() };
        let matches = Matches::find(&top.route, &Facts::new(&event, &top.reads));
        assert_eq!(matches.leaves.iter().map(|leaf| &leaf.path).collect::<Vec<_>>(), ["top.raw"]);
        assert_eq!(matches.unreadable.unwrap().0.path, "top.typed");
    }
}
