//! One connection to one broker: versions, single calls, and pipelining.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::ApiVersionsRequest;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::protocol::{Request, VersionRange};
use tokio::time::timeout;

use super::frame::{Inbox, api_key};
use super::socket::Socket;
use super::{Address, Error, Frame, Pending, Refusal, Transport};

/// After an error, or a call that was dropped before its end, it is of no further use.
pub struct Connection {
    link: Link,
    served: Vec<ApiVersion>,
    last_correlation_id: i32,
    outbox: Vec<Bytes>,
    inbox: Inbox,
}

impl Connection {
    pub(super) async fn open(
        transport: Transport,
        broker: &Address,
        timeout: Duration,
    ) -> Result<Self, Error> {
        let mut connection = Self {
            link: Link::open(transport, broker, timeout).await?,
            served: Vec::new(),
            last_correlation_id: 0,
            outbox: Vec::new(),
            inbox: Inbox::default(),
        };
        // Every broker serves version 0, and it tells all that we need.
        let response =
            connection.exchange(Frame::encode(&ApiVersionsRequest::default(), 0, 0)?).await?;
        Refusal::check(format_args!("agree on versions with {broker}"), response.error_code, None)?;
        connection.served = response.api_keys;
        Ok(connection)
    }

    /// Sends one request and waits for its response, whose error codes are the caller's to check.
    pub async fn call<R: Request>(&mut self, request: &R) -> Result<R::Response, Error> {
        self.last_correlation_id = self.last_correlation_id.wrapping_add(1);
        self.exchange(Frame::encode(request, self.version::<R>()?, self.last_correlation_id)?).await
    }

    /// Like [`Self::call`], for a request that no broker advertises.
    pub(super) async fn call_private<R: Request>(
        &mut self,
        request: &R,
    ) -> Result<R::Response, Error> {
        self.exchange(Frame::encode(request, R::VERSIONS.max, 0)?).await.map_err(
            |error| match error {
                Error::Disconnected { broker, .. } => Error::NotRingwater(broker),
                error => error,
            },
        )
    }

    /// The newest version of a request that both sides know.
    pub fn version<R: Request>(&self) -> Result<i16, Error> {
        let served = self.served.iter().find(|api| api.api_key == R::KEY);
        let served = served.map(|api| VersionRange { min: api.min_version, max: api.max_version });
        match served.map(|served| served.intersect(&R::VERSIONS)) {
            Some(shared) if !shared.is_empty() => Ok(shared.max),
            _ => Err(Error::Unsupported { broker: self.link.broker.clone(), api: api_key::<R>() }),
        }
    }

    /// The two directions, to be driven side by side with many requests in flight.
    pub fn split(&mut self) -> (Sender<'_>, Receiver<'_>) {
        let Self { link, outbox, inbox, .. } = self;
        (Sender { link, outbox }, Receiver { link, inbox })
    }

    async fn exchange<R: Request>(&mut self, frame: Frame<R>) -> Result<R::Response, Error> {
        let (mut sender, mut receiver) = self.split();
        let pending = sender.queue(frame);
        // Side by side, the write and the read enter the ring in one system call.
        let ((), response) = tokio::try_join!(biased; sender.flush(), receiver.receive(pending))?;
        Ok(response)
    }
}

/// The half of a connection that writes requests.
pub struct Sender<'a> {
    link: &'a Link,
    outbox: &'a mut Vec<Bytes>,
}

impl Sender<'_> {
    /// Holds a request for the next [`Self::flush`].
    pub fn queue<R: Request>(&mut self, frame: Frame<R>) -> Pending<R> {
        let (bytes, pending) = frame.into_parts();
        self.outbox.push(bytes);
        pending
    }

    pub fn queued(&self) -> usize {
        self.outbox.len()
    }

    /// Sends every queued request, in one write if the socket has room.
    pub async fn flush(&mut self) -> Result<(), Error> {
        while !self.outbox.is_empty() {
            self.link.guard(self.link.socket.write(self.outbox)).await?;
        }
        Ok(())
    }
}

/// The half of a connection that reads responses.
pub struct Receiver<'a> {
    link: &'a Link,
    inbox: &'a mut Inbox,
}

impl Receiver<'_> {
    /// The next response, which must be the one to `pending`. One read may bring in many.
    pub async fn receive<R: Request>(&mut self, pending: Pending<R>) -> Result<R::Response, Error> {
        let malformed = |reason| Error::Malformed { broker: self.link.broker.clone(), reason };
        loop {
            if let Some(frame) = self.inbox.take_frame().map_err(malformed)? {
                return pending.decode(frame).map_err(malformed);
            }
            self.link.guard(self.link.socket.read(self.inbox.room())).await?;
        }
    }
}

/// What the two halves share.
struct Link {
    socket: Socket,
    broker: Address,
    timeout: Duration,
}

impl Link {
    async fn open(transport: Transport, broker: &Address, limit: Duration) -> Result<Self, Error> {
        let broker = broker.clone();
        let connected = timeout(limit, Socket::connect(transport, &broker)).await;
        match connected.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            Ok(socket) => Ok(Self { socket, broker, timeout: limit }),
            Err(cause) => Err(Error::Unreachable { broker, cause }),
        }
    }

    /// Bounds a socket operation in time, and names the broker if it fails.
    async fn guard(&self, operation: impl Future<Output = io::Result<()>>) -> Result<(), Error> {
        match timeout(self.timeout, operation).await {
            Ok(Ok(())) => Ok(()),
            Ok(Err(cause)) => Err(Error::Disconnected { broker: self.broker.clone(), cause }),
            Err(_) => Err(Error::TimedOut { broker: self.broker.clone(), timeout: self.timeout }),
        }
    }
}
