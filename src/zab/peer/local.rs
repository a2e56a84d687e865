//! What a peer has whatever part it plays: its history, its state, its links and its outputs.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{LinkId, Output};
use crate::storage::Id;
use crate::zab::{
    Ballot, Entry, Epoch, History, Mark, Member, Membership, Message, Notice, Response, Stance,
    State, Ticket, Zxid,
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Local<S: State> {
    pub me: Member,
    /// As it will be on disk once `unwritten` is. Only `durable` may be acknowledged.
    pub history: History<S::Payload>,
    pub durable: Mark,
    /// Where the write that is under way will bring `durable`.
    writing: Option<Mark>,
    pub unwritten: Vec<Entry<S::Payload>>,
    /// `state` shows the history up to here, and no further.
    pub committed: Zxid,
    pub state: S,
    pub links: BTreeMap<LinkId, Link>,
    pub outputs: Vec<Output<S>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Link {
    pub member: Member,
    /// The last that came.
    pub notice: Notice,
}

impl<S: State> Local<S> {
    pub fn new(me: Member, history: History<S::Payload>) -> Self {
        let mut local = Self {
            me,
            durable: history.mark(),
            history,
            writing: None,
            unwritten: Vec::new(),
            committed: Zxid::default(),
            state: S::default(),
            links: BTreeMap::new(),
            outputs: Vec::new(),
        };
        local.restore();
        local
    }

    pub fn log(&mut self, entry: Entry<S::Payload>) {
        let is_snapshot = matches!(entry, Entry::Snapshot(_));
        self.history.replay(entry.clone());
        self.unwritten.push(entry);
        if is_snapshot {
            self.restore();
        }
    }

    /// One write at a time: what is logged meanwhile shares the next one.
    pub fn store(&mut self) {
        if self.writing.is_none() && !self.unwritten.is_empty() {
            self.writing = Some(self.history.mark());
            self.outputs.push(Output::Store(std::mem::take(&mut self.unwritten)));
        }
    }

    pub fn stored(&mut self) {
        self.durable = self.writing.take().expect("only a Store is followed by Stored");
    }

    /// Whether the disk holds exactly `history`.
    pub fn is_drained(&self) -> bool {
        self.writing.is_none() && self.unwritten.is_empty()
    }

    /// How much of the history of `epoch`'s leader is on our disk, if all that it began with is.
    pub fn durable_in(&self, epoch: Epoch) -> Option<Zxid> {
        (self.durable.current == epoch).then_some(self.durable.last)
    }

    pub fn commit(&mut self, through: Zxid) {
        self.history
            .payloads(self.committed, through)
            .for_each(|payload| self.state.replay(payload));
        self.committed = self.committed.max(through);
    }

    /// # Panics
    /// If the node has no cluster yet. A leader always has.
    pub fn membership(&self) -> &Arc<Membership> {
        self.history.membership().expect("only a member of a cluster stands for election")
    }

    pub fn cluster_id(&self) -> Option<Id> {
        self.history.membership().map(|membership| membership.cluster_id)
    }

    pub fn is_voter(&self) -> bool {
        self.history.membership().is_some_and(|membership| membership.includes(self.me.identity))
    }

    /// Whether the link goes to another cluster. A node that has none yet may join any.
    pub fn is_foreign(&self, link: LinkId) -> bool {
        let theirs = self.links[&link].notice.cluster_id;
        self.cluster_id().zip(theirs).is_some_and(|(ours, theirs)| ours != theirs)
    }

    pub fn may_follow(&self, link: LinkId, epoch: Epoch) -> bool {
        self.history.mark().accepted <= epoch && !self.is_foreign(link)
    }

    /// The links that do not go to another cluster.
    pub fn neighbours(&self) -> impl Iterator<Item = (LinkId, &Link)> {
        self.links.iter().map(|(&id, link)| (id, link)).filter(|(id, _)| !self.is_foreign(*id))
    }

    /// Of the neighbours that are looking for a leader.
    pub fn ballots(&self) -> impl Iterator<Item = (LinkId, &Member, &Ballot)> {
        self.neighbours().filter_map(|(id, link)| match &link.notice.stance {
            Stance::Looking(ballot) => Some((id, &link.member, ballot)),
            _ => None,
        })
    }

    pub fn send(&mut self, link: LinkId, message: Message<S>) {
        self.outputs.push(Output::Send(link, message));
    }

    pub fn close(&mut self, link: LinkId) {
        if self.links.remove(&link).is_some() {
            self.outputs.push(Output::Close(link));
        }
    }

    pub fn answer(&mut self, ticket: Ticket, response: Option<Response<S::Reply>>) {
        self.outputs.push(Output::Answer(ticket, response));
    }

    fn restore(&mut self) {
        if let Some(snapshot) = self.history.snapshot() {
            (self.committed, self.state) = (snapshot.through, S::default());
            self.state.replay(&snapshot.state);
        }
    }
}
