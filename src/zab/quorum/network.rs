//! Getting links: taking those that come, and dialling those that the peer wants and lacks.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use futures_util::{StreamExt, stream};

use super::Event;
use super::links::Links;
use super::wire::{Trouble, Wire};
use crate::config::HostPort;
use crate::runtime::{self, Instant, Listener, Socket, Task, spawn, timeout_at};
use crate::zab::State;

/// Counting those that have yet to shake hands. Others wait in the kernel's backlog.
const MAX_ACCEPTED: usize = 1024;

const FIRST_PAUSE: Duration = Duration::from_millis(2);
pub const MAX_PAUSE: Duration = Duration::from_millis(200);

const COMPLAINT_INTERVAL: Duration = Duration::from_secs(10);

/// Takes the connections that open with `protocol`, of which nothing more has been read.
pub struct Guest {
    pub protocol: [u8; 6],
    /// It is called on the quorum's core, and has as long as a peer has for its handshake.
    pub greet: Box<dyn Fn(Socket) -> LocalBoxFuture<'static, ()> + Send>,
}

pub async fn keep_accepting<S: State>(
    listener: Listener,
    guest: Option<Guest>,
    links: Rc<Links<S>>,
) {
    let quiet_until = Cell::new(Instant::default());
    let serve = async |socket: Socket| {
        let from = socket.peer_address();
        if let Err(trouble) = accept(socket, guest.as_ref(), &links).await
            && !matches!(trouble, Trouble::Ourselves | Trouble::HungUp | Trouble::Io(_))
            && let Ok(from) = from
            && quiet_until.get() <= runtime::now()
        {
            quiet_until.set(runtime::now() + COMPLAINT_INTERVAL);
            tracing::warn!("refused a peer connection from {from}: {trouble}");
        }
    };
    stream::repeat(()).then(|()| listener.next()).for_each_concurrent(MAX_ACCEPTED, &serve).await;
}

async fn accept<S: State>(
    socket: Socket,
    guest: Option<&Guest>,
    links: &Links<S>,
) -> Result<(), Trouble> {
    let (mut wire, deadline) = (Wire::new(socket), runtime::now() + links.timeout);
    if let Some(guest) = guest
        && timeout_at(deadline, wire.opens_with(&guest.protocol)).await.ok_or(Trouble::Silent)??
    {
        return timeout_at(deadline, (guest.greet)(wire.socket)).await.ok_or(Trouble::Silent);
    }
    links.serve(wire, None).await
}

/// A task for each address that is wanted.
#[derive(Default)]
pub struct Dialler(BTreeMap<HostPort, Task<()>>);

impl Dialler {
    /// A link that it has made outlives the wish for it.
    pub fn want<S: State>(&mut self, wanted: BTreeSet<&HostPort>, links: &Rc<Links<S>>) {
        self.0.retain(|address, _| wanted.contains(address));
        for address in wanted {
            if !self.0.contains_key(address) {
                self.0
                    .insert(address.clone(), spawn(keep_dialling(address.clone(), links.clone())));
            }
        }
    }
}

async fn keep_dialling<S: State>(address: HostPort, links: Rc<Links<S>>) {
    let (mut pause, mut known) = (FIRST_PAUSE, None::<(Trouble, Instant)>);
    loop {
        if links.reaches(&address) {
            (pause, known) = (FIRST_PAUSE, None);
            links.ended.wait_until(|| !links.reaches(&address)).await;
        }
        let (dialled, outcome) = runtime::oneshot::channel();
        let (to, shared, began) = (address.clone(), links.clone(), runtime::now());
        spawn(async move { drop(dialled.send(dial(&to, &shared).await)) }).detach();
        match (outcome.await.unwrap_or(Ok(())), &known) {
            (Ok(()), _) if runtime::now() - began > MAX_PAUSE => {
                (pause, known) = (FIRST_PAUSE, None)
            }
            (Ok(()), _) => known = None,
            (Err(Trouble::Ourselves), _) => {
                return tracing::warn!("the peer at {address} is this very node");
            }
            (Err(trouble), Some((last, since))) if trouble == *last => {
                // A node that restarts is a duplicate of itself until its old links have timed out.
                if let Trouble::Conflict(conflict) = trouble
                    && runtime::now() - *since > 2 * links.timeout
                {
                    links.events.send(Event::Refused(address.clone(), conflict));
                }
            }
            (Err(trouble), _) => {
                tracing::warn!("no link to the peer at {address}: {trouble}");
                known = Some((trouble, runtime::now()));
            }
        }
        runtime::sleep(pause).await;
        pause = MAX_PAUSE.min(2 * pause);
    }
}

/// Makes one link, and returns when it has ended.
pub async fn dial<S: State>(address: &HostPort, links: &Links<S>) -> Result<(), Trouble> {
    let resolved = runtime::resolve(&address.host, address.port).await?;
    let connecting = timeout_at(runtime::now() + links.timeout, Socket::connect(resolved));
    links.serve(Wire::new(connecting.await.ok_or(Trouble::Silent)??), Some(address.clone())).await
}
