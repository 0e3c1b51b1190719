//! The admin address: health, readiness, metrics and the web console. It only reads.

use axum::{
    Json, Router,
    extract::State,
    http::{HeaderName, StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};
use tokio::{
    net::TcpListener,
    sync::{mpsc, oneshot},
};

use super::{metrics, report::Report};

/// The page may load only its own files, so that nothing it shows can run or be sent anywhere.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; frame-ancestors 'none'";

/// A request for a report, to the task that can make one.
pub struct Question {
    /// Whether to ask the server how deep the queues are. Health probes must not wait for the server.
    pub with_depths: bool,
    pub answer: oneshot::Sender<Report>,
}

type Asker = mpsc::Sender<Question>;

pub async fn serve(listener: TcpListener, asker: Asker) {
    let file = |kind: &'static str, text: &'static str| get(async move || (page_headers(kind), text));
    let script = |text| file("text/javascript; charset=utf-8", text);
    let routes = Router::new()
        .route("/", file("text/html; charset=utf-8", include_str!("console/index.html")))
        .route("/console.css", file("text/css; charset=utf-8", include_str!("console/console.css")))
        .route("/console.js", script(include_str!("console/console.js")))
        .route("/chart.js", script(include_str!("console/chart.js")))
        .route("/dom.js", script(include_str!("console/dom.js")))
        .route("/figures.js", script(include_str!("console/figures.js")))
        .route("/flow.js", script(include_str!("console/flow.js")))
        .route("/state", get(state))
        .route("/healthz", get(async || "ok\n"))
        .route("/startedz", get(startup))
        .route("/readyz", get(readiness))
        .route("/metrics", get(scrape));
    if let Err(error) = axum::serve(listener, routes.with_state(asker)).await {
        tracing::error!("the admin address has stopped answering: {error}");
    }
}

fn page_headers(kind: &'static str) -> [(HeaderName, &'static str); 4] {
    [
        (header::CONTENT_TYPE, kind),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ]
}

async fn ask(asker: &Asker, with_depths: bool) -> Result<Report, StatusCode> {
    let (answer, answered) = oneshot::channel();
    asker.send(Question { with_depths, answer }).await.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
    answered.await.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)
}

async fn state(State(asker): State<Asker>) -> Result<Response, StatusCode> {
    Ok((page_headers("application/json"), Json(ask(&asker, true).await?)).into_response())
}

async fn scrape(State(asker): State<Asker>) -> Result<Response, StatusCode> {
    let page = metrics::render(ask(&asker, true).await?).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], page).into_response())
}

async fn readiness(State(asker): State<Asker>) -> Result<(StatusCode, String), StatusCode> {
    let report = ask(&asker, false).await?;
    let notices: String = report.notices().map(|notice| notice + "\n").collect();
    if report.ready {
        return Ok((StatusCode::OK, format!("ready\n{notices}")));
    }
    Ok((StatusCode::SERVICE_UNAVAILABLE, format!("not ready\n{notices}")))
}

async fn startup(State(asker): State<Asker>) -> Result<(StatusCode, String), StatusCode> {
    let report = ask(&asker, false).await?;
    if report.started {
        return Ok((StatusCode::OK, "started\n".into()));
    }
    Ok((StatusCode::SERVICE_UNAVAILABLE, format!("not started\n{}\n", report.hindrances.join("\n"))))
}
