//! The HTTP endpoint: `/metrics` and `/health`, one request a connection.

use std::rc::Rc;
use std::time::Duration;

use bytes::BytesMut;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use smallvec::smallvec;

use crate::broker::ShardAddress;
use crate::metrics;
use crate::runtime::{self, Listener, Socket, timeout_at};

const MAX_CONNECTIONS: usize = 32;
const MAX_HEAD_BYTES: usize = 16 << 10;
const MAX_HEADERS: usize = 64;

/// For a whole exchange, and for the shards' part in it.
const CLIENT_PATIENCE: Duration = Duration::from_secs(10);
const SHARD_PATIENCE: Duration = Duration::from_secs(2);

struct Response {
    status: &'static str,
    content_type: &'static str,
    body: String,
}

impl Response {
    fn plain(status: &'static str, line: &str) -> Self {
        Self { status, content_type: "text/plain; charset=utf-8", body: format!("{line}\n") }
    }
}

pub async fn serve(listener: Listener, shards: Rc<[ShardAddress]>) {
    let sockets = stream::repeat(()).then(|()| listener.next());
    let answer = async |socket| {
        timeout_at(runtime::now() + CLIENT_PATIENCE, exchange(socket, &shards)).await;
    };
    sockets.for_each_concurrent(MAX_CONNECTIONS, &answer).await;
}

async fn exchange(socket: Socket, shards: &[ShardAddress]) {
    let request = read_request(&socket).await;
    let Response { status, content_type, body } = match request
        .as_ref()
        .map(|(method, path)| (method.as_str(), path.as_str()))
    {
        Some(("GET" | "HEAD", "/metrics")) => scrape(shards).await,
        Some(("GET" | "HEAD", "/health")) => check_health(shards).await,
        Some(("GET" | "HEAD", _)) => Response::plain("404 Not Found", "try /metrics or /health"),
        Some(_) => Response::plain("405 Method Not Allowed", "only GET and HEAD are served"),
        None => Response::plain("400 Bad Request", "that is not an HTTP request"),
    };
    let length = body.len();
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {length}\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n"
    );
    let body =
        if request.is_some_and(|(method, _)| method == "HEAD") { String::new() } else { body };
    // If the client has gone, there is nobody to tell.
    let _ = socket.send(smallvec![head.into(), body.into()], false).await;
}

/// The method, and the path without its query.
async fn read_request(socket: &Socket) -> Option<(String, String)> {
    let mut head = BytesMut::new();
    while head.len() < MAX_HEAD_BYTES && socket.receive(&mut head, 4096, false).await.ok()? > 0 {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        if request.parse(&head).ok()?.is_complete() {
            return Some((request.method?.to_owned(), request.path?.split('?').next()?.to_owned()));
        }
    }
    None
}

async fn scrape(shards: &[ShardAddress]) -> Response {
    match from_all(shards.iter().map(|shard| shard.ask(async |shard| shard.report()))).await {
        Ok(reports) => Response {
            status: "200 OK",
            content_type: metrics::CONTENT_TYPE,
            body: metrics::render(reports),
        },
        Err(unavailable) => unavailable,
    }
}

/// A node is healthy if every shard takes its turns.
async fn check_health(shards: &[ShardAddress]) -> Response {
    let answers = from_all(shards.iter().map(|shard| shard.ask(async |_| ()))).await;
    answers.err().unwrap_or_else(|| Response::plain("200 OK", "ok"))
}

async fn from_all<T>(
    answers: impl Iterator<Item = impl Future<Output = Option<T>>>,
) -> Result<Vec<T>, Response> {
    let answers = timeout_at(runtime::now() + SHARD_PATIENCE, join_all(answers)).await;
    let answers = answers.and_then(|answers| answers.into_iter().collect());
    answers.ok_or_else(|| Response::plain("503 Service Unavailable", "a shard does not answer"))
}
