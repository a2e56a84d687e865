//! What tellers, copiers and readers do.

use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use ringwater::record::Outcome;
use ringwater::runtime::{now, sleep, spawn, timeout_at};

use super::session::{Answer, Session, TRANSACTION_TIMEOUT};
use super::{ACCOUNTS, Books, Fate, Transfer};
use crate::keyed::end_of;
use crate::transactional::committed_in;

const LONGEST_PAUSE: Duration = Duration::from_millis(60);

/// Each has a transactional id.
#[derive(Clone, Copy, Debug)]
pub enum Job {
    Teller(usize),
    Copier(i32),
}

impl Job {
    pub async fn keep_doing(self, books: Rc<Books>, mut rng: fastrand::Rng) {
        loop {
            let mut session = Session::new(&books, &self.id(), rng.fork());
            let span = Duration::from_secs(2).mul_f64(rng.f64());
            if session.has_mishap(2) {
                // Its successor starts while it still runs, or just after it has crashed.
                let end = now() + span.mul_f64(1. + rng.f64());
                books
                    .stragglers
                    .borrow_mut()
                    .push(spawn(async move { _ = timeout_at(end, self.live(session)).await }));
                sleep(span).await;
            } else {
                self.live(session).await;
                sleep(span / 20).await;
            }
        }
    }

    fn id(self) -> String {
        match self {
            Self::Teller(number) => format!("teller-{number}"),
            Self::Copier(account) => format!("copier-{account}"),
        }
    }

    /// Until it is fenced.
    async fn live(self, mut session: Session) {
        while session.init().await.is_ok() {
            let Err(refusal) = match self {
                Self::Teller(_) => session.keep_transferring().await,
                Self::Copier(account) => session.keep_copying(account).await,
            };
            tracing::debug!("{self:?} starts over after {refusal:?}");
        }
    }
}

impl Session {
    pub async fn keep_watching(mut self, account: i32) {
        let books = self.books.clone();
        loop {
            let position = books.sightings.borrow_mut().entry(account).or_default().position;
            let fetched = self.read(account, position).await.unwrap();
            let epoch = books.seen.lock().unwrap().state(&books.entries, account).leader_epoch;
            books.sightings.borrow_mut().entry(account).and_modify(|seen| {
                seen.entries.extend(committed_in(&fetched));
                seen.marks.insert((fetched.last_stable_offset, fetched.high_watermark, epoch));
                seen.position =
                    end_of(fetched.records.as_ref().unwrap()).map_or(position, |end| end as i64);
                assert!(seen.position == position || seen.position <= fetched.last_stable_offset);
            });
            self.pause().await;
        }
    }

    async fn keep_transferring(&mut self) -> Answer<Infallible> {
        loop {
            self.begin().await?;
            self.transfer().await?;
            self.pause().await;
        }
    }

    /// Takes an amount from one account, and spreads it over some others.
    async fn transfer(&mut self) -> Answer {
        let books = self.books.clone();
        let mut amounts: Vec<_> = (0..self.rng.usize(1..4)).map(|_| self.rng.i64(1..100)).collect();
        amounts.push(-amounts.iter().sum::<i64>());
        let number = books.transfers.borrow().len();
        books
            .transfers
            .borrow_mut()
            .push(Transfer { entry_count: amounts.len(), ..Transfer::default() });
        let note =
            |change: &dyn Fn(&mut Transfer)| change(&mut books.transfers.borrow_mut()[number]);

        for amount in amounts {
            let (account, entry) = (self.rng.i32(0..ACCOUNTS), format!("{number}={amount}"));
            if self.has_mishap(25) {
                self.write_late(&books.entries, account, &entry).await?;
                self.end(Outcome::Abort).await?;
                sleep(LONGEST_PAUSE).await;
                return Ok(());
            }
            self.write(&books.entries, account, &entry).await?;
            self.dawdle().await;
        }
        let change = format!("k{}={number}", self.rng.u8(..5));
        let offset = self.write(&books.latest, 0, &change).await?;
        note(&|transfer| transfer.latest = Some((offset, change.clone())));
        if self.rng.u8(..4) == 0 {
            return self.end(Outcome::Abort).await;
        }
        note(&|transfer| transfer.fate = Fate::InDoubt);
        let answer = self.end(Outcome::Commit).await;
        if answer.is_ok() || !self.is_in_doubt {
            note(&|transfer| {
                transfer.fate = if answer.is_ok() { Fate::Committed } else { Fate::NotCommitted }
            });
        }
        answer
    }

    /// A copy has its original's offset as its key.
    async fn keep_copying(&mut self, account: i32) -> Answer<Infallible> {
        let (books, mut position) = (self.books.clone(), self.committed_offset(account).await?);
        loop {
            let fetched = self.read(account, position).await?;
            let Some(end) = end_of(fetched.records.as_ref().unwrap()) else {
                books.copied.borrow_mut().insert(account, position);
                continue;
            };
            let copies: Vec<_> = committed_in(&fetched)
                .iter()
                .map(|(offset, entry)| format!("{offset}={entry}"))
                .collect();
            if !copies.is_empty() {
                self.begin().await?;
                self.write(&books.copies, account, &copies.join(" ")).await?;
                self.commit_offset(account, end as i64).await?;
                self.dawdle().await;
                if self.has_mishap(8) {
                    self.end(Outcome::Abort).await?;
                    position = self.committed_offset(account).await?;
                    continue;
                }
                self.end(Outcome::Commit).await?;
            }
            position = end as i64;
            self.pause().await;
        }
    }

    async fn pause(&mut self) {
        sleep(LONGEST_PAUSE.mul_f64(self.rng.f64().powi(3))).await;
    }

    /// Now and then until its transaction has timed out.
    async fn dawdle(&mut self) {
        if self.has_mishap(10) {
            sleep(TRANSACTION_TIMEOUT.mul_f64(self.rng.f64().powi(8) * 1.5)).await;
        }
    }
}
