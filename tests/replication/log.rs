//! A log, as far as replication can tell. Each batch has one record, and the log starts at zero.

use ringwater::record::{LeaderEpoch, Offset};
use ringwater::replication::{Lineage, Position, Tip};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Acks {
    Leader,
    All,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Record {
    pub epoch: LeaderEpoch,
    /// No two writes have the same.
    pub value: u16,
    /// Only the audit reads it: a batch does not record its `acks`.
    pub acks: Acks,
}

/// `durable <= written <= end()`, and `sync_to <= end()`.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Log {
    pub records: Vec<Record>,
    pub written: Offset,
    pub durable: Offset,
    pub sync_to: Offset,
    /// An epoch that has begun, and has no record yet.
    pub begun: Option<LeaderEpoch>,
}

impl Log {
    pub fn end(&self) -> Offset {
        Offset(self.records.len() as u64)
    }

    pub fn get(&self, offset: Offset) -> Option<Record> {
        self.records.get(offset.0 as usize).copied()
    }

    /// The tip of what is below `end`.
    pub fn tip_at(&self, end: Offset) -> Tip {
        Tip { epoch: self.records[..end.0 as usize].last().map(|record| record.epoch), end }
    }

    pub fn position(&self) -> Position {
        Position { written: self.written, durable: self.durable }
    }

    pub fn append(&mut self, record: Record) {
        self.records.push(record);
        self.begun = None;
    }

    pub fn request_sync(&mut self, end: Offset) {
        self.sync_to = self.sync_to.max(end.min(self.end()));
    }

    pub fn owes_sync(&self) -> bool {
        self.durable < self.sync_to.min(self.written)
    }

    /// What stays is synced first.
    pub fn truncate(&mut self, end: Offset) {
        (self.written, self.durable) = (self.end(), self.end());
        self.recover(end.min(self.end()));
    }

    /// Opens it again, with what is below `end`.
    pub fn recover(&mut self, end: Offset) {
        self.records.truncate(end.0 as usize);
        (self.written, self.durable) = (end, self.durable.min(end));
        (self.sync_to, self.begun) = (Offset(0), None);
    }

    /// The epoch of each offset, and of the next if that is known.
    fn epochs(&self) -> impl Iterator<Item = LeaderEpoch> {
        self.records.iter().map(|record| record.epoch).chain(self.begun)
    }
}

impl Lineage for Log {
    fn start(&self) -> Offset {
        Offset(0)
    }

    fn tip(&self) -> Tip {
        self.tip_at(self.end())
    }

    fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.epochs().take(offset.0 as usize + 1).last()
    }

    fn end_of_epoch(&self, asked: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        let known = self.epochs().take_while(|&epoch| epoch <= asked).last();
        match self.epochs().position(|epoch| epoch > asked) {
            Some(end) => Some((known.unwrap_or(asked), Offset(end as u64))),
            None => (known == Some(asked)).then_some((asked, self.end())),
        }
    }
}
