//! The read-only HTTP server for Prometheus and health checks.

use std::{convert::Infallible, io, net::SocketAddr, sync::Arc, time::Duration};

use hyper::{
    Method, Request, Response, StatusCode, body::Incoming, header::CONTENT_TYPE,
    server::conn::http1, service::service_fn,
};
use hyper_util::rt::TokioIo;
use tokio::{
    net::TcpListener,
    sync::{Mutex, mpsc, oneshot},
    task::{JoinHandle, JoinSet},
    time::{Instant, sleep, timeout},
};

/// With more, the oldest is closed, so idle clients cannot keep a scraper out.
const MAX_CONNECTIONS: usize = 64;
const MAX_REQUEST_BYTES: usize = 16_384;
const CONNECTION_TIME: Duration = Duration::from_secs(15);
/// Prometheus gives up after ten.
const AGENT_PATIENCE: Duration = Duration::from_secs(8);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Page {
    Metrics,
    Health,
    Readiness,
}

/// A request for the agent. It answers with the page, or with why it is not well.
pub struct Visit {
    pub page: Page,
    pub answer: oneshot::Sender<Result<String, String>>,
}

/// Dropping it closes the port.
pub struct Endpoint {
    pub address: SocketAddr,
    task: JoinHandle<()>,
}

impl Endpoint {
    pub fn open(address: SocketAddr, visits: mpsc::Sender<Visit>) -> io::Result<Self> {
        let listener = std::net::TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        Ok(Self { address, task: tokio::spawn(accept(TcpListener::from_std(listener)?, visits)) })
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn accept(listener: TcpListener, visits: mpsc::Sender<Visit>) {
    let (mut tasks, mut open, turn) = (JoinSet::new(), Vec::new(), Arc::new(Mutex::new(())));
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        while tasks.try_join_next().is_some() {}
        open.retain(|task: &tokio::task::AbortHandle| !task.is_finished());
        if open.len() == MAX_CONNECTIONS {
            open.remove(0).abort();
        }
        let (visits, turn) = (visits.clone(), turn.clone());
        let service = service_fn(move |request| respond(request, visits.clone(), turn.clone()));
        let connection = (http1::Builder::new().keep_alive(false).max_buf_size(MAX_REQUEST_BYTES))
            .serve_connection(TokioIo::new(stream), service);
        open.push(tasks.spawn(timeout(CONNECTION_TIME, connection)));
    }
}

async fn respond(
    request: Request<Incoming>,
    visits: mpsc::Sender<Visit>,
    turn: Arc<Mutex<()>>,
) -> Result<Response<String>, Infallible> {
    let page = match request.uri().path() {
        "/metrics" => Some(Page::Metrics),
        "/healthz" => Some(Page::Health),
        "/readyz" => Some(Page::Readiness),
        _ => None,
    };
    let (status, body) = match page {
        None => (StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz\n".to_owned()),
        Some(_) if !matches!(*request.method(), Method::GET | Method::HEAD) => {
            (StatusCode::METHOD_NOT_ALLOWED, "this is read-only; use GET\n".to_owned())
        }
        Some(page) => match timeout(AGENT_PATIENCE, ask(page, visits, turn)).await.ok().flatten() {
            Some(Ok(body)) => (StatusCode::OK, body),
            Some(Err(why)) => (StatusCode::SERVICE_UNAVAILABLE, why + "\n"),
            None => (StatusCode::SERVICE_UNAVAILABLE, "the agent does not answer\n".to_owned()),
        },
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    let kind = hyper::header::HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
    response.headers_mut().insert(CONTENT_TYPE, kind);
    Ok(response)
}

async fn ask(
    page: Page,
    visits: mpsc::Sender<Visit>,
    turn: Arc<Mutex<()>>,
) -> Option<Result<String, String>> {
    let turn = if page == Page::Health { None } else { Some(turn.lock_owned().await) };
    let ((answer, answered), start) = (oneshot::channel(), Instant::now());
    visits.send(Visit { page, answer }).await.ok()?;
    let answer = answered.await.ok();
    // The next visitor waits, so that no number of them takes much of the agent's time.
    let pause = (start.elapsed() * 9).min(Duration::from_secs(1));
    tokio::spawn(async move {
        sleep(pause).await;
        drop(turn);
    });
    answer
}
