//! Three nodes, the links between them and the controller, and all that can happen to them.

use std::collections::VecDeque;
use std::sync::LazyLock;

use ringwater::record::Offset;
use ringwater::replication::Petition;

use crate::audit::{Audit, Sight, Sights};
use crate::flaws::Flaw;
use crate::log::Acks;
use crate::metadata::{Metadata, Order, Topic};
use crate::node::{A, Effect, NAMES, Name, Node, Push, Reply, Role, Session, Turn, id};
use crate::shared::Shared;

/// What the system does by itself, sooner or later. Of two names, the first is the leader's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    /// One more record reaches the page cache.
    Write(Name),
    Sync(Name),
    Push(Name, Name),
    Reply(Name, Name),
    Feed(Name, Name),
    /// The controller hears the node's oldest petition.
    Hear(Name),
    /// The node gets the next commit.
    Learn(Name),
    Fence(Name),
    Tick(Name),
    /// A node that is leaving, and has handed over, stops cleanly.
    Stop(Name),
    Unfence(Name),
    Start(Name),
}

/// What is done to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cause {
    Produce(Name, Acks),
    /// The last batch comes again, with `acks=all`.
    Retry(Name),
    Kill(Name),
    PowerCut(Name),
    Blackout,
    Wipe(Name),
    Damage(Name),
    /// It is fenced while it runs.
    Suspect(Name),
    Retire(Name),
    Prefer,
    /// All that is in flight is lost.
    Break(Name, Name),
    /// A link loses one append and goes on, which TCP never does.
    Drop(Name, Name),
    /// The controller hears a petition, and will again.
    Echo(Name),
    /// The node gets all the commits that it lacks as one.
    Leap(Name),
    /// A sync that nobody has asked for.
    Flush(Name),
}

/// The quickest first.
static STEPS: LazyLock<Vec<Step>> = LazyLock::new(|| {
    let each = |step: fn(Name) -> Step| NAMES.map(step).to_vec();
    let pairs = |step: fn(Name, Name) -> Step| pairs().map(|(from, to)| step(from, to)).collect();
    use Step::*;
    let transfers = [pairs(Push), pairs(Reply), each(Write), each(Sync), pairs(Feed)];
    let rest = [Hear, Learn, Fence, Tick, Stop, Unfence, Start].map(each);
    [transfers.concat(), rest.concat()].concat()
});

pub static CAUSES: LazyLock<Vec<Cause>> = LazyLock::new(|| {
    use Cause::*;
    let single = [Retry, Kill, PowerCut, Wipe, Damage, Suspect, Retire, Echo, Leap, Flush];
    let writes = NAMES.map(|name| [Produce(name, Acks::All), Produce(name, Acks::Leader)]);
    let links = pairs().flat_map(|(from, to)| [Break(from, to), Drop(from, to)]);
    let single = single.into_iter().flat_map(|cause| NAMES.map(cause));
    writes.into_iter().flatten().chain(single).chain(links).chain([Blackout, Prefer]).collect()
});

fn pairs() -> impl Iterator<Item = (Name, Name)> {
    NAMES.into_iter().flat_map(|from| NAMES.map(|to| (from, to))).filter(|(from, to)| from != to)
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct World {
    pub topic: Topic,
    pub flaw: Option<Flaw>,
    pub nodes: [Shared<Node>; 3],
    /// By leader, and then by follower.
    links: [[Shared<Link>; 3]; 3],
    pub control: Shared<Control>,
    pub audit: Audit,
    pub sights: Sights,
}

/// What is in flight outlives its sender.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
struct Link {
    /// Whether the life that was dialled is at the other end.
    is_heard: bool,
    /// The last session that was offered on it. No other can reply.
    offered: Option<Session>,
    pushes: VecDeque<(Session, Push)>,
    replies: VecDeque<(Session, Reply)>,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Control {
    pub metadata: Metadata,
    version: u16,
    /// The commits that each node has yet to get.
    news: [VecDeque<Metadata>; 3],
    petitions: [VecDeque<Order>; 3],
}

impl World {
    /// The first node has just begun to lead.
    pub fn new(topic: Topic) -> Self {
        let (metadata, (news, petitions)) = (Metadata::new(topic), Default::default());
        let mut world = Self {
            topic,
            flaw: None,
            nodes: NAMES.map(|name| Node::new(name, metadata).into()),
            links: Default::default(),
            control: Control { metadata, version: 0, news, petitions }.into(),
            audit: Audit::default(),
            sights: Sights::default(),
        };
        world.on(A, Node::take_role);
        world
    }

    pub fn due(&self) -> impl Iterator<Item = Step> {
        STEPS.iter().copied().filter(|&step| self.is_due(step))
    }

    pub fn is_due(&self, step: Step) -> bool {
        let replica = |name: Name| &self.nodes[name].replica;
        let (is_up, leader) =
            (|it: Name| self.nodes[it].is_up(), |it: Name| self.nodes[it].leader());
        let is_fenced = |name: Name| self.control.metadata.brokers[name].is_fenced;
        match step {
            Step::Write(name) => replica(name).log.written < replica(name).log.end(),
            Step::Sync(name) => replica(name).log.owes_sync(),
            Step::Push(from, to) => match self.links[from][to].pushes.front() {
                Some((_, Push::Offer { version })) => *version <= replica(to).version,
                other => other.is_some(),
            },
            Step::Reply(from, to) => !self.links[from][to].replies.is_empty(),
            Step::Feed(from, to) => leader(from).is_some_and(|it| it.can_feed(replica(from), to)),
            Step::Hear(name) => !self.control.petitions[name].is_empty(),
            Step::Learn(name) => !self.control.news[name].is_empty(),
            Step::Fence(name) => !is_up(name) && !is_fenced(name),
            Step::Tick(name) => leader(name).is_some_and(|it| it.needs_tick(replica(name))),
            Step::Stop(name) => {
                let view = replica(name).view;
                let has_heir = leader(name).is_some() && view.partition.heir.is_some();
                is_up(name) && view.brokers[name].is_leaving && !has_heir
            }
            Step::Unfence(name) => {
                is_up(name) && is_fenced(name) && replica(name).view.brokers[name].is_fenced
            }
            Step::Start(name) => !is_up(name),
        }
    }

    pub fn allows(&self, cause: Cause) -> bool {
        let (metadata, node) = (self.control.metadata, |name: Name| &*self.nodes[name]);
        let takes = |name, acks| node(name).leader().is_some_and(|leader| leader.takes(acks));
        match cause {
            Cause::Produce(name, acks) => takes(name, acks),
            Cause::Retry(name) => takes(name, Acks::All) && node(name).replica.log.end().0 > 0,
            Cause::Kill(name) | Cause::PowerCut(name) => node(name).is_up(),
            Cause::Blackout => true,
            Cause::Wipe(_) => self.audit.is_all_repaired(),
            Cause::Damage(name) => self.audit.is_all_repaired() && node(name).is_up(),
            Cause::Suspect(name) | Cause::Retire(name) => {
                node(name).is_up() && metadata.life_of(id(name)).is_some()
            }
            Cause::Prefer => metadata.after(Order::Prefer) != metadata,
            Cause::Break(from, to) => node(from).replica.links[to].is_some(),
            Cause::Drop(from, to) => {
                matches!(self.links[from][to].pushes.front(), Some((_, Push::Append { .. })))
            }
            Cause::Echo(name) => self.is_due(Step::Hear(name)),
            Cause::Leap(name) => self.control.news[name].len() > 1,
            Cause::Flush(name) => node(name).replica.log.durable < node(name).replica.log.written,
        }
    }

    pub fn take(&mut self, step: Step) {
        match step {
            Step::Write(name) => self.on(name, |node, turn| {
                node.replica.log.written.0 += 1;
                node.note_progress(turn);
            }),
            Step::Sync(name) => self.on(name, |node, turn| {
                node.replica.log.durable = node.replica.log.written;
                node.note_progress(turn);
            }),
            Step::Push(from, to) => {
                let (session, push) = self.links[from][to].pushes.pop_front().expect("it is due");
                if matches!(push, Push::Offer { .. }) {
                    self.links[from][to].offered = Some(session);
                }
                self.on(to, |node, turn| node.receive(from, session, push, turn));
            }
            Step::Reply(from, to) => {
                let reply = self.links[from][to].replies.pop_front().expect("it is due");
                self.on(from, |node, turn| {
                    node.with_leader(|leader, replica| leader.receive(replica, to, reply, turn));
                });
            }
            Step::Feed(from, to) => self.on(from, |node, turn| {
                node.with_leader(|leader, replica| leader.feed(replica, to, turn));
            }),
            Step::Hear(name) => {
                let petition = self.control.petitions[name].pop_front().expect("it is due");
                self.commit(petition);
            }
            Step::Learn(name) => self.learn(name, 1),
            Step::Fence(name) => self.commit(Order::Fence(name)),
            Step::Tick(name) => self.on(name, |node, turn| {
                node.with_leader(|leader, replica| leader.tick(replica, turn));
            }),
            Step::Stop(name) => {
                let end = self.nodes[name].replica.log.end();
                self.nodes[name].replica.log.truncate(end);
                self.stop(name, end, true);
            }
            Step::Unfence(name) => self.commit(Order::Unfence(name)),
            Step::Start(name) => self.start(name),
        }
        self.audit.check(&self.nodes, self.control.metadata, self.topic);
    }

    pub fn suffer(&mut self, cause: Cause) {
        match cause {
            Cause::Produce(name, acks) => {
                let value = self.audit.next_value();
                self.on(name, |node, turn| {
                    node.with_leader(|leader, replica| leader.append(replica, value, acks, turn));
                });
            }
            Cause::Retry(name) => self.on(name, |node, turn| {
                node.with_leader(|leader, replica| leader.repeat(replica, turn));
            }),
            Cause::Kill(name) => self.stop(name, self.nodes[name].replica.log.written, false),
            Cause::PowerCut(name) => self.cut_power(name),
            Cause::Blackout => NAMES.into_iter().for_each(|name| self.cut_power(name)),
            Cause::Wipe(name) => {
                self.stop(name, Offset(0), false);
                self.nodes[name].replica.disk += 1;
                self.audit.note_lost_disk(name);
            }
            Cause::Damage(name) => {
                self.on(name, Node::find_damage);
                self.audit.note_lost_disk(name);
            }
            Cause::Suspect(name) => self.commit(Order::Fence(name)),
            Cause::Retire(name) => self.commit(Order::Retire(name)),
            Cause::Prefer => self.commit(Order::Prefer),
            Cause::Break(from, to) => {
                self.links[from][to] = Shared::default();
                self.on(from, |node, turn| {
                    node.replica.links[to] = None;
                    node.with_leader(|leader, _| leader.lose(to, turn));
                });
            }
            Cause::Drop(from, to) => drop(self.links[from][to].pushes.pop_front()),
            Cause::Echo(name) => self.commit(self.control.petitions[name][0].clone()),
            Cause::Leap(name) => self.learn(name, self.control.news[name].len()),
            Cause::Flush(name) => self.take(Step::Sync(name)),
        }
        self.audit.check(&self.nodes, self.control.metadata, self.topic);
    }

    /// Whether all are in sync, hold the same, know it to be committed, and have answered everybody.
    pub fn is_in_order(&self) -> bool {
        let records = &self.nodes[A].replica.log.records;
        self.control.metadata.partition.in_sync.len() == NAMES.len()
            && self.nodes.iter().map(|node| &node.replica).all(|replica| {
                replica.log.records == *records
                    && replica.high_watermark == replica.log.end()
                    && replica.waiters.is_empty()
            })
    }

    fn on(&mut self, name: Name, act: impl FnOnce(&mut Node, &mut Turn)) {
        let mut turn = Turn { topic: self.topic, flaw: self.flaw, effects: Vec::new() };
        act(&mut self.nodes[name], &mut turn);
        turn.effects.into_iter().for_each(|effect| self.carry_out(name, effect));
    }

    fn carry_out(&mut self, name: Name, effect: Effect) {
        let is_dialled = |from: Name, to: Name| self.nodes[from].replica.links[to].is_some();
        match effect {
            Effect::Dial(to, life) => {
                let is_heard = self.nodes[to].is_up() && self.nodes[to].replica.life == life;
                self.links[name][to] = Link { is_heard, ..Link::default() }.into();
            }
            Effect::HangUp(to) => self.hang_up(name, to),
            Effect::Push(to, session, push) => {
                if self.links[name][to].is_heard {
                    self.links[name][to].pushes.push_back((session, push));
                }
            }
            Effect::Reply(to, session, reply) => {
                if is_dialled(to, name) && self.links[to][name].offered == Some(session) {
                    self.links[to][name].replies.push_back((session, reply));
                }
            }
            Effect::Petition(petition) => {
                let order = Order::Petition(name, self.nodes[name].replica.life, petition);
                if !self.control.petitions[name].contains(&order) {
                    self.control.petitions[name].push_back(order);
                }
            }
            Effect::Assigned(offset, record) => self.audit.note_assigned(offset, record),
            Effect::Confirm(waiter) => {
                self.audit.note_confirmed(waiter, &self.nodes[name].replica, self.topic);
                self.sights.note(Sight::Confirmed);
            }
            Effect::Saw(sight) => self.sights.note(sight),
            Effect::Broke(breach) => self.audit.fail(breach),
        }
    }

    fn commit(&mut self, order: Order) {
        let is_proposal = matches!(order, Order::Petition(_, _, Petition::Propose(_)));
        let (before, after) = (self.control.metadata, self.control.metadata.after(order));
        if after != before {
            let control = &mut *self.control;
            (control.metadata, control.version) = (after, control.version + 1);
            for name in NAMES.into_iter().filter(|&name| self.nodes[name].is_up()) {
                control.news[name].push_back(after);
            }
            self.sights.note_commit(before, after, is_proposal);
        }
    }

    fn learn(&mut self, name: Name, count: usize) {
        let view = self.control.news[name].drain(..count).next_back().expect("there is news");
        let version = self.control.version - self.control.news[name].len() as u16;
        self.on(name, |node, turn| node.learn(view, version, turn));
    }

    fn hang_up(&mut self, from: Name, to: Name) {
        let link = &mut *self.links[from][to];
        (link.is_heard, link.offered, link.replies) = Default::default();
    }

    fn cut_power(&mut self, name: Name) {
        self.stop(name, self.nodes[name].replica.log.durable, false);
        self.audit.note_power_cut(name, self.topic);
    }

    fn stop(&mut self, name: Name, end: Offset, was_clean: bool) {
        self.nodes[name].stop(end, was_clean);
        self.control.news[name].clear();
        for other in NAMES {
            self.hang_up(name, other);
            let link = &mut *self.links[other][name];
            (link.is_heard, link.offered, link.pushes) = Default::default();
        }
    }

    fn start(&mut self, name: Name) {
        let was_clean = self.nodes[name].role == Role::Down { was_clean: true };
        if self.flaw != Some(Flaw::ResumesEpoch) {
            let replica = &mut self.nodes[name].replica;
            replica.life += 1;
            let order = Order::Register { name, life: replica.life, disk: replica.disk, was_clean };
            self.commit(order);
        }
        let Control { metadata, version, .. } = *self.control;
        self.on(name, |node, turn| {
            node.role = Role::Idle;
            node.learn(metadata, version, turn);
        });
    }
}
