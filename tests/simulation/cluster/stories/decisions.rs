//! Safety rules that turn on the order of single messages, staged on a leader's and the
//! controller's decisions alone.

use ringwater::config::HostPort;
use ringwater::controller::{Broker, Command, Image, NewTopic, Placement};
use ringwater::record::{LeaderEpoch, Offset};
use ringwater::replication::{
    BrokerEpoch, Ends, Leadership, PartitionState, Petition, Position, Proposal, Testimony, Tip,
};
use ringwater::storage::{Id, PartitionKey, TopicId, TopicName};
use ringwater::zab::{NodeId, State};
use uuid::Uuid;

use super::{A, B, C, D, Settings, sorted};

const ORDERS: PartitionKey = PartitionKey { topic: TopicId(Id(Uuid::from_u128(1))), index: 0 };

#[derive(Clone, Copy, PartialEq)]
enum After {
    CleanStop,
    Crash,
    Wipe,
}

/// It has four brokers, and one partition on A, B and C.
#[derive(Default)]
struct Controller {
    image: Image,
    starts: u128,
}

impl Controller {
    fn new(settings: Settings<'_>) -> Self {
        let mut controller = Self::default();
        [A, B, C, D].into_iter().for_each(|node| controller.start(node, After::Wipe));
        controller.apply(Command::CreateTopic(NewTopic {
            id: ORDERS.topic,
            name: TopicName::new("orders").unwrap(),
            placement: Placement::Assigned(vec![[A, B, C].map(NodeId)[..].into()]),
            overrides: settings.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
            validate_only: false,
            voters: Vec::new(),
        }));
        controller
    }

    fn apply(&mut self, command: Command) {
        let (records, mut outcomes) = self.image.decide(vec![command]);
        outcomes.remove(0).unwrap();
        self.image.replay(&records.unwrap_or_default());
    }

    fn state(&self) -> &PartitionState {
        self.image.partition(ORDERS).unwrap()
    }

    fn leader(&self) -> Option<u32> {
        self.state().leader.map(|node| node.0)
    }

    fn in_sync(&self) -> Vec<u32> {
        sorted(&self.state().in_sync)
    }

    fn life(&self, node: u32) -> BrokerEpoch {
        self.image.brokers[&NodeId(node)].epoch
    }

    fn start(&mut self, node: u32, after: After) {
        self.starts += 1;
        let (id, fresh) = (NodeId(node), Id(Uuid::from_u128(self.starts)));
        let broker = Broker {
            id,
            epoch: BrokerEpoch::default(),
            incarnation: fresh,
            directory: if after == After::Wipe { fresh } else { self.image.brokers[&id].directory },
            address: HostPort { host: "localhost".into(), port: 9092 },
            peer_address: None,
            rack: None,
            topic_defaults: Default::default(),
            is_fenced: true,
            is_leaving: false,
        };
        let clean_stop = (after == After::CleanStop).then(|| self.life(node));
        self.apply(Command::RegisterBroker(broker, clean_stop));
        self.apply(Command::UnfenceBroker(id, self.life(node)));
    }

    fn fence(&mut self, nodes: &[u32]) {
        for &node in nodes {
            self.apply(Command::FenceBroker(NodeId(node), self.life(node)));
        }
    }

    fn hear(&mut self, node: u32, petition: Petition) {
        let incarnation = self.image.brokers[&NodeId(node)].incarnation;
        self.apply(Command::Petition(NodeId(node), incarnation, ORDERS, petition));
    }

    fn hear_log_ends_at(&mut self, node: u32, end: u64) {
        let tip = Tip { epoch: Some(LeaderEpoch(0)), end: Offset(end) };
        self.hear(
            node,
            Petition::Tell(
                self.state().leader_epoch,
                Some(Testimony { tip, ..Testimony::default() }),
            ),
        );
    }

    fn proposal_to_add(&self, node: u32) -> Proposal {
        let joining = vec![(NodeId(node), self.life(node))];
        Proposal { partition_epoch: self.state().partition_epoch, joining, ..Proposal::default() }
    }

    fn let_join(&mut self, node: u32) {
        self.hear(self.leader().unwrap(), Petition::Propose(self.proposal_to_add(node)));
    }

    fn let_hand_over(&mut self) {
        let partition_epoch = self.state().partition_epoch;
        let proposal = Proposal { partition_epoch, hands_over: true, ..Proposal::default() };
        self.hear(self.leader().unwrap(), Petition::Propose(proposal));
    }

    fn inform(&self, leadership: &mut Leadership) {
        let life_of = |node: NodeId| self.image.is_available(node).then(|| self.life(node.0));
        leadership.update(self.state(), Offset(10), life_of);
    }

    /// A leads, and `absent` have left the ISR in this order and are up again. A and the rest of the
    /// ISR have synced up to offset 10.
    fn without(absent: &[u32], epoch_start: u64) -> (Self, Leadership) {
        let mut controller = Self::new(&[]);
        controller.fence(absent);
        absent.iter().for_each(|&node| controller.start(node, After::CleanStop));
        let mut leadership = Leadership::new(NodeId(A), Offset(epoch_start), 100);
        controller.inform(&mut leadership);
        synced(&mut leadership, &controller.in_sync(), 10);
        (controller, leadership)
    }
}

fn synced(leadership: &mut Leadership, nodes: &[u32], end: u64) {
    let position = Position { written: Offset(end), durable: Offset(end) };
    nodes.iter().for_each(|&node| leadership.set_position(NodeId(node), Some(position)));
}

/// Of a log in which every record has asked for a sync.
fn ends(log: u64, high_watermark: u64) -> Ends {
    Ends {
        log: Offset(log),
        sync_to: Offset(log),
        high_watermark: Offset(high_watermark),
        ..Ends::default()
    }
}

fn committed(leadership: &Leadership, log_end: u64) -> Option<u64> {
    leadership.committed(Offset(log_end)).map(|position| position.written.0)
}

/// B5: the controller checks a change to the ISR against the leader and the partition epoch.
#[test]
fn a_proposal_from_a_deposed_leader_or_for_an_older_state_changes_nothing() {
    let (mut controller, _) = Controller::without(&[C], 0);
    let early = controller.proposal_to_add(C);
    controller.fence(&[A]);
    let before = controller.state().clone();

    controller.hear(A, Petition::Propose(controller.proposal_to_add(C)));
    controller.hear(B, Petition::Propose(early));
    assert_eq!(*controller.state(), before);
}

/// B6: while a change is in flight, the high watermark waits for old and proposed members alike.
#[test]
fn a_replica_that_may_have_joined_the_isr_is_waited_for_until_the_outcome_is_known() {
    for is_granted in [true, false] {
        let (mut controller, mut leadership) = Controller::without(&[C], 0);
        synced(&mut leadership, &[C], 10);
        let proposal = leadership.propose(ends(10, 10)).unwrap();

        // Neither time nor news of other things tells the leader what became of it.
        synced(&mut leadership, &[A, B], 11);
        for _ in 0..200 {
            assert_eq!(
                committed(&leadership, 11),
                Some(10),
                "C may be elected, and lacks offset 10"
            );
            leadership.tick(ends(11, 10));
            controller.inform(&mut leadership);
            assert_eq!(leadership.propose(ends(11, 10)), None);
        }

        controller.fence(if is_granted { &[] } else { &[C] });
        controller.hear(A, Petition::Propose(proposal));
        controller.inform(&mut leadership);
        assert_eq!(committed(&leadership, 11), Some(if is_granted { 10 } else { 11 }));
    }
}

/// B7: only the committed ISR counts towards `min.insync.replicas`.
#[test]
fn a_replica_that_is_only_proposed_does_not_make_up_the_minimum() {
    let (mut controller, mut leadership) = Controller::without(&[C, B], 0);
    synced(&mut leadership, &[C], 10);
    let proposal = leadership.propose(ends(10, 5)).unwrap();
    assert_eq!(committed(&leadership, 10), None);

    controller.hear(A, Petition::Propose(proposal));
    controller.inform(&mut leadership);
    assert_eq!(committed(&leadership, 10), Some(10));
}

/// B8: a replica joins once it has reached both the high watermark and the epoch's start.
#[test]
fn a_replica_that_lacks_what_any_leader_may_have_committed_is_not_proposed() {
    for (epoch_start, high_watermark) in [(10, 5), (5, 10)] {
        let (controller, mut leadership) = Controller::without(&[C], epoch_start);
        synced(&mut leadership, &[C], 9);
        assert_eq!(leadership.propose(ends(10, high_watermark)), None);
        synced(&mut leadership, &[C], 10);
        assert_eq!(
            leadership.propose(ends(10, high_watermark)),
            Some(controller.proposal_to_add(C))
        );
    }
}

/// B9: a proposal names the life in which a replica caught up.
#[test]
fn a_late_proposal_does_not_admit_a_replica_that_has_come_back_empty() {
    let (mut controller, mut leadership) = Controller::without(&[C], 0);
    synced(&mut leadership, &[C], 10);
    let late = leadership.propose(ends(10, 10)).unwrap();
    controller.start(C, After::Wipe);

    controller.hear(A, Petition::Propose(late));
    assert_eq!(controller.in_sync(), [A, B]);
}

/// B12: those that leave once the high watermark has stopped stay eligible.
#[test]
fn an_eligible_replica_is_elected_before_the_last_leader_that_crashed() {
    let mut controller = Controller::new(&[("ack.durability", "page-cache")]);
    controller.fence(&[C, B, A]);
    assert_eq!((controller.in_sync(), sorted(&controller.state().eligible)), (vec![], vec![A, B]));

    for (node, after) in [(A, After::Crash), (C, After::CleanStop)] {
        controller.start(node, after);
        controller.hear_log_ends_at(node, 5);
        assert_eq!(controller.leader(), None);
    }
    controller.start(B, After::CleanStop);
    assert_eq!(controller.leader(), Some(B));

    controller.let_join(C);
    assert!(!controller.state().trusts(NodeId(A)), "the high watermark moves without A");
}

/// B13: when each may have lost records, all are waited for, and the longest log wins.
#[test]
fn after_a_power_cut_of_all_the_last_leader_does_not_win_with_a_shorter_log() {
    let mut controller = Controller::new(&[("ack.durability", "page-cache")]);
    controller.fence(&[C, B, A]);
    for (node, end) in [(A, 9), (C, 8), (B, 10)] {
        controller.start(node, After::Crash);
        assert_eq!(controller.leader(), None);
        controller.hear_log_ends_at(node, end);
    }
    assert_eq!(controller.leader(), Some(B));
}

/// B16: a node that is about to stop hands over, and is in no ISR again.
#[test]
fn a_node_that_is_stopping_is_not_taken_back_into_the_isr() {
    let mut controller = Controller::new(&[]);
    controller.apply(Command::RetireBroker(NodeId(A), controller.life(A)));
    assert_eq!(controller.leader(), Some(A));
    controller.let_hand_over();
    assert_eq!((controller.leader(), controller.in_sync()), (Some(B), vec![B, C]));

    controller.let_join(A);
    assert_eq!(controller.in_sync(), [B, C]);
}

/// B16: a reassignment ends only if enough of its target are in sync.
#[test]
fn a_reassignment_keeps_the_old_replicas_while_too_few_of_the_new_are_in_sync() {
    let (mut controller, _) = Controller::without(&[C], 0);
    let target = Some([C, D].map(NodeId)[..].into());
    controller.apply(Command::Reassign { partition: ORDERS, target, may_change_count: true });
    controller.let_join(D);
    controller.let_hand_over();
    assert_eq!(controller.in_sync(), [A, B, D]);

    controller.let_join(C);
    controller.let_hand_over();
    assert_eq!(sorted(&controller.state().replicas), [C, D]);
}

/// B24: what a replica has written counts for joining the ISR only once it is synced.
#[test]
fn a_replica_that_has_written_everything_is_not_proposed_until_it_has_synced() {
    let (controller, mut leadership) = Controller::without(&[C], 0);
    leadership.set_position(NodeId(C), Some(Position { written: Offset(10), durable: Offset(5) }));
    assert_eq!(leadership.propose(ends(10, 10)), None);
    synced(&mut leadership, &[C], 10);
    assert_eq!(leadership.propose(ends(10, 10)), Some(controller.proposal_to_add(C)));
}
