//! The settings of a node.

use std::path::PathBuf;
use std::time::Duration;

use super::group::{ASSIGNORS, MIGRATIONS};
use super::sources::{ALIASES, refusal};
use super::table::settings;
use super::values::*;
use super::{Assignor, ConfigError, GroupBounds, Migration, Overrides, TopicConfig};
use crate::runtime::DriverChoice;

const DRIVERS: OneOf<DriverChoice> = OneOf(&[
    ("auto", DriverChoice::Auto),
    ("io_uring", DriverChoice::IoUring),
    ("epoll", DriverChoice::Epoll),
]);

const SELECTORS: OneOf<bool> = OneOf(&[
    ("org.apache.kafka.common.replica.RackAwareReplicaSelector", true),
    ("org.apache.kafka.common.replica.LeaderSelector", false),
]);

settings! {
    /// What a node was started with.
    NodeConfig {
        /// This node's number. A data directory keeps the one that it was first used with.
        "node.id" => node_id: u32 = "1", Number(0..=MAX_INT as u32);
        /// Where everything is stored. It is made if need be.
        "log.dirs" => data_dir: PathBuf = "data", OneDirectory;
        /// Where clients connect. Port 0 takes any free port.
        "listeners" => listener: HostPort = "PLAINTEXT://127.0.0.1:9092", Listener { advertised: false };
        /// The address that clients are told to use. Without it, each is told the one by which it came.
        "advertised.listeners" => advertised_listener: Option<HostPort> = "", NoneOr("", Listener { advertised: true });
        /// Where `/metrics` and `/health` are served, if anywhere.
        "http.listener" => http_listener: Option<HostPort> = "", NoneOr("", Address);
        /// The rack that clients are told this node is in.
        "broker.rack" => rack: Option<String> = "", NoneOr("", Label);
        /// How many shards to run. `auto` is one for each core that the affinity mask and the cgroup's
        /// CPU quota allow.
        "num.shards" => shards: Option<usize> = "auto", NoneOr("auto", Number(1..=1024));
        /// How shards do I/O. `auto` is io_uring, or epoll where a ring cannot be made.
        "io.driver" => driver: DriverChoice = "auto", DRIVERS;

        /// The first voters of a new cluster and their peer addresses, this node's among them. Once the
        /// cluster has formed, they are only places to look for it.
        "controller.quorum.voters" => first_voters: Vec<(u32, HostPort)> = "", Voters;
        /// Peer addresses of a cluster that this node is to join as an observer.
        "controller.quorum.bootstrap.servers" => join: Vec<HostPort> = "", ListOf(Reachable);
        /// Where other nodes connect. Without it, that is this node's entry among the first voters, or
        /// for a node that joins, the client listener's port plus 10000. Any other node has no peer port.
        "peer.listener" => peer_listener: Option<HostPort> = "", NoneOr("", Address);
        /// The peer address that other nodes are told to use. Without it, that is this node's entry
        /// among the first voters, or else its peer listener, with its advertised host or its
        /// machine's name for a wildcard.
        "advertised.peer.listener" => advertised_peer_listener: Option<HostPort> = "", NoneOr("", Reachable);
        /// How long a link between nodes may be silent before it is closed. A heartbeat is sent at every
        /// tenth of it, so give all nodes the same.
        "controller.quorum.fetch.timeout.ms" => peer_timeout: Duration = "1500", Millis(100);
        /// How long a broker may take to find the quorum's leader before it is fenced. One whose link to
        /// the leader has closed is fenced at once.
        "broker.session.timeout.ms" => session_timeout: Duration = "500", Millis(1);
        /// The metadata log is trimmed to a snapshot once it has grown by this much, and has doubled.
        "metadata.log.max.record.bytes.between.snapshots" => metadata_trim_bytes: u64 = "4194304", Number(1..=1 << 30);

        /// How long a replica may lag behind its leader's log before it leaves the ISR. A node whose
        /// disk or shard is stuck for this long gives up its leaderships.
        "replica.lag.time.max.ms" => max_lag: Duration = "10000", Millis(200);
        /// Whether a consumer is sent to an in-sync follower in its `client.rack`, or stays with the leader.
        "replica.selector.class" => selects_by_rack: bool = "org.apache.kafka.common.replica.RackAwareReplicaSelector", SELECTORS;
        /// Whether a node that is told to stop hands its leaderships over first.
        "controlled.shutdown.enable" => hands_over: bool = "true", BOOLEAN;
        /// Whether this node, as the controller, gives leaderships back to their preferred replicas.
        "auto.leader.rebalance.enable" => restores_leaders: bool = "true", BOOLEAN;
        /// How long after a change in the cluster it does that.
        "leader.imbalance.check.interval.seconds" => restore_leaders_after: Duration = "5", Seconds;
        /// Bytes a second that this node sends to followers that are out of sync, for the partitions in
        /// `leader.replication.throttled.replicas`.
        "leader.replication.throttled.rate" => leader_throttle: u64 = "9223372036854775807", Number(1..=MAX_LONG), live;
        /// Bytes a second that this node copies while it is out of sync, for the partitions in
        /// `follower.replication.throttled.replicas`.
        "follower.replication.throttled.rate" => follower_throttle: u64 = "9223372036854775807", Number(1..=MAX_LONG), live;

        /// Partitions of a topic that is created without a count.
        "num.partitions" => num_partitions: u32 = "1", Number(1..=10_000);
        /// Replicas of a topic that is created without a count. `auto` is 3, or as many as there are nodes.
        "default.replication.factor" => replication_factor: Option<u16> = "auto", NoneOr("auto", Number(1..=i16::MAX as u16));
        /// Whether asking for a missing topic's metadata creates it, if the client allows that too.
        "auto.create.topics.enable" => auto_create_topics: bool = "true", BOOLEAN;
        /// Whether topics may be deleted.
        "delete.topic.enable" => delete_topics: bool = "true", BOOLEAN;

        /// Further clients wait to be accepted. `auto` is what the file limit leaves after storage's needs.
        "max.connections" => max_connections: Option<usize> = "auto", NoneOr("auto", Number(1..=MAX_INT));
        /// The largest Produce or Fetch request. SyncGroup is limited to 16 MiB, and others to 2 MiB or less.
        "socket.request.max.bytes" => max_request_bytes: usize = "104857600", Number(1..=MAX_INT);
        /// Bytes of large requests that each shard holds before it stops reading from their sockets.
        /// Unsent responses have as much again, and small requests a quarter as much.
        "queued.max.request.bytes" => queued_request_bytes: usize = "134217728", Number(1 << 20..=MAX_LONG as usize);
        /// The most that one fetch returns, except that its first batch is always whole.
        "fetch.max.bytes" => fetch_max_bytes: usize = "57671680", Number(1024..=1 << 30);
        /// The most partitions on one page of DescribeTopicPartitions.
        "max.request.partition.size.limit" => max_described_partitions: usize = "2000", Number(1..=MAX_INT);

        /// Disk space for each shard's journal. It is held to an eighth of the volume in all.
        "log.journal.bytes" => journal_bytes: u64 = "134217728", Number(1 << 20..=1 << 30);
        /// Memory in which each shard keeps recent appends for consumers at the tail.
        "log.tail.cache.bytes" => tail_cache_bytes: usize = "16777216", Number(0..=MAX_LONG as usize);
        /// Segment files that each shard keeps open. `auto` shares a quarter of the file limit among them.
        "log.max.open.files" => max_open_files: Option<usize> = "auto", NoneOr("auto", Number(1..=MAX_INT));
        /// How long written data waits at most until it is synced and its recovery point is moved.
        "log.flush.offset.checkpoint.interval.ms" => checkpoint_interval: Duration = "60000", Millis(1);
        /// How long after a start retention first looks for segments to delete.
        "log.initial.task.delay.ms" => first_retention_delay: Duration = "30000", Millis(0);
        /// How often retention looks for segments to delete.
        "log.retention.check.interval.ms" => retention_check_interval: Duration = "300000", Millis(1);
        /// How long a partition remembers an idle idempotent producer.
        "producer.id.expiration.ms" => producer_expiration: Duration = "86400000", IntMillis(1), live;
        /// How often partitions look for such producers to forget.
        "producer.id.expiration.check.interval.ms" => producer_check_interval: Duration = "600000", IntMillis(1);

        /// Whether compacted topics are compacted. Without that, the internal topics grow for ever.
        "log.cleaner.enable" => compacts: bool = "true", BOOLEAN;
        /// How many logs the node compacts at once, with at most one on each shard.
        "log.cleaner.threads" => cleaners: u32 = "1", Number(0..=1024), live;
        /// How long a shard waits before it looks again for a log to compact, when it has found none.
        "log.cleaner.backoff.ms" => cleaner_backoff: Duration = "15000", Millis(0), live;
        /// Memory for keys, shared among the logs that are compacted at once. A key takes up to
        /// 96 bytes. A log that has more new keys than fit is compacted in several passes.
        "log.cleaner.dedupe.buffer.size" => cleaner_key_bytes: u64 = "134217728", Number(1024..=MAX_LONG), live;
        /// How much compaction reads in one step.
        "log.cleaner.io.buffer.size" => cleaner_step_bytes: usize = "524288", Number(1024..=MAX_INT), live;
        /// Bytes a second that compaction may read and write on the node.
        "log.cleaner.io.max.bytes.per.second" => cleaner_rate: f64 = "1.7976931348623157E308", Real(1.0..=f64::MAX), live;

        /// Partitions of `__consumer_offsets`, and so coordinators, when that topic is made.
        "offsets.topic.num.partitions" => offsets_partitions: u32 = "50", Number(1..=10_000);
        /// Replicas of `__consumer_offsets`. With fewer nodes it starts with fewer, and gains them
        /// as nodes join.
        "offsets.topic.replication.factor" => offsets_replicas: u16 = "3", Number(1..=i16::MAX as u16);
        /// Its `segment.bytes`, when it is made. A coordinator loads its newest segment uncompacted.
        "offsets.topic.segment.bytes" => offsets_segment_bytes: usize = "16777216", Number(1 << 20..=MAX_INT);
        /// How much a coordinator reads in one step while it loads.
        "offsets.load.buffer.size" => offsets_load_bytes: usize = "262144", Number(1..=MAX_INT);
        /// How long a coordinator waits for its records to become durable on all in-sync replicas.
        "offsets.commit.timeout.ms" => offsets_commit_timeout: Duration = "5000", Millis(1);
        /// How long offsets are kept after their group has emptied. For a topic that no member
        /// subscribes to, or without members, the time counts from the commit.
        "offsets.retention.minutes" => offsets_retention_minutes: u32 = "10080", Number(1..=MAX_INT as u32);
        /// How often coordinators look for offsets and groups to forget.
        "offsets.retention.check.interval.ms" => offsets_check_interval: Duration = "600000", Millis(1);
        /// The most metadata that may be committed with one offset.
        "offset.metadata.max.bytes" => max_offset_metadata_bytes: usize = "4096", Number(0..=i16::MAX as usize);
        /// The most groups that one partition of `__consumer_offsets` takes.
        "offsets.partition.max.groups" => max_groups: usize = "20000", Number(1..=MAX_INT);
        /// The most that the members of one group may bring in all, as names, subscriptions and
        /// protocol metadata. A classic leader's assignments may have as much again.
        "group.max.metadata.bytes" => max_group_bytes: usize = "16777216", Number(1..=256 << 20);
        /// Partitions of `__transaction_state`, and so coordinators, when that topic is made.
        "transaction.state.log.num.partitions" => transactions_partitions: u32 = "50", Number(1..=10_000);
        /// Replicas of `__transaction_state`. With fewer nodes it starts with fewer, and gains them
        /// as nodes join.
        "transaction.state.log.replication.factor" => transactions_replicas: u16 = "3", Number(1..=i16::MAX as u16);
        /// Its `min.insync.replicas`, when it is made. With `auto` it has the default, like any topic.
        "transaction.state.log.min.isr" => transactions_min_in_sync: Option<usize> = "auto", NoneOr("auto", Number(1..=MAX_INT));
        /// Its `segment.bytes`, when it is made. A coordinator loads its newest segment uncompacted.
        "transaction.state.log.segment.bytes" => transactions_segment_bytes: usize = "16777216", Number(1 << 20..=MAX_INT);
        /// How much a coordinator of transactions reads in one step while it loads.
        "transaction.state.log.load.buffer.size" => transactions_load_bytes: usize = "262144", Number(1..=MAX_INT);
        /// The most transactional ids that one partition of `__transaction_state` takes.
        "transaction.state.log.partition.max.ids" => max_transactional_ids: usize = "100000", Number(1..=MAX_INT);
        /// The longest timeout that a producer may ask for its transactions.
        "transaction.max.timeout.ms" => max_transaction_timeout: Duration = "900000", IntMillis(1);
        /// The longest until a transaction that has timed out is aborted. It is aborted at once.
        "transaction.abort.timed.out.transaction.cleanup.interval.ms" => max_abort_delay: Duration = "10000", IntMillis(1);
        /// How long a transactional id is kept after its last transaction.
        "transactional.id.expiration.ms" => transactional_id_expiration: Duration = "604800000", IntMillis(1);
        /// How often coordinators look for such ids to forget.
        "transaction.remove.expired.transaction.cleanup.interval.ms" => transactional_id_check_interval: Duration = "3600000", IntMillis(1);
        /// Whether a write of the first transaction protocol is refused unless its partition has been
        /// added to its transaction. Without that, a late write can hold up readers for ever.
        "transaction.partition.verification.enable" => verifies_partitions: bool = "true", BOOLEAN, live;
        /// How long a request waits for its producer's last transaction to be completed, before it is
        /// answered with CONCURRENT_TRANSACTIONS.
        "add.partitions.to.txn.retry.backoff.max.ms" => completion_patience: Duration = "500", IntMillis(0);
        /// The longest that a coordinator holds records back to write more at once. It writes at the end
        /// of every turn, and so never waits at all.
        "group.coordinator.append.linger.ms" => max_append_linger: Option<Duration> = "-1", NoneOr("-1", IntMillis(0));
        /// The longest until a pattern finds a new topic. It is found with the next heartbeat.
        "group.consumer.regex.refresh.interval.ms" => max_pattern_age: Duration = "600000", IntMillis(10_000);
        /// How long a classic group that was empty waits for a second member. Each that comes
        /// makes it wait as long again, up to the rebalance timeout.
        "group.initial.rebalance.delay.ms" => initial_rebalance_delay: Duration = "100", IntMillis(0);
        /// The shortest session timeout that a classic member may ask for.
        "group.min.session.timeout.ms" => min_session_timeout: Duration = "6000", IntMillis(0);
        /// The longest.
        "group.max.session.timeout.ms" => max_session_timeout: Duration = "1800000", IntMillis(0);
        /// The most members of a classic group.
        "group.max.size" => max_classic_members: usize = "10000", Number(1..=MAX_INT);
        /// The most members of a KIP-848 group.
        "group.consumer.max.size" => max_consumer_members: usize = "10000", Number(1..=MAX_INT);
        /// The assignors that KIP-848 members may ask for. The first is for groups that ask for none.
        "group.consumer.assignors" => assignors: Vec<Assignor> = "uniform,range", NonEmpty(ListOf(ASSIGNORS));
        /// Whether a classic group becomes a KIP-848 group when such a member joins it, and goes
        /// back when the last one leaves.
        "group.consumer.migration.policy" => migration: Migration = "bidirectional", MIGRATIONS;
        /// The default for a group's `consumer.session.timeout.ms`.
        "group.consumer.session.timeout.ms" => consumer_session_timeout: Duration = "45000", IntMillis(1);
        /// The least that it may be.
        "group.consumer.min.session.timeout.ms" => min_consumer_session_timeout: Duration = "45000", IntMillis(1);
        /// The most.
        "group.consumer.max.session.timeout.ms" => max_consumer_session_timeout: Duration = "60000", IntMillis(1);
        /// The default for a group's `consumer.heartbeat.interval.ms`.
        "group.consumer.heartbeat.interval.ms" => consumer_heartbeat_interval: Duration = "5000", IntMillis(1);
        /// The least that it may be.
        "group.consumer.min.heartbeat.interval.ms" => min_consumer_heartbeat_interval: Duration = "5000", IntMillis(1);
        /// The most.
        "group.consumer.max.heartbeat.interval.ms" => max_consumer_heartbeat_interval: Duration = "15000", IntMillis(1);
        /// The default for a group's `consumer.assignment.interval.ms`.
        "group.consumer.assignment.interval.ms" => consumer_assignment_interval: Duration = "0", IntMillis(0), live;
        /// The least that it may be.
        "group.consumer.min.assignment.interval.ms" => min_consumer_assignment_interval: Duration = "0", IntMillis(0);
        /// The most.
        "group.consumer.max.assignment.interval.ms" => max_consumer_assignment_interval: Duration = "15000", IntMillis(0);
    }
    /// The defaults that were given for topics, under the topic settings' own names.
    topic_defaults: Overrides,
    /// All that [`super::Settings`] was given, as text, for DescribeConfigs.
    given: Overrides,
}

/// From the client port to the peer port that goes with it.
pub const PEER_PORT_DISTANCE: u16 = 10_000;

impl NodeConfig {
    /// Changes one of the settings that a running node heeds.
    pub fn set_while_running(&mut self, name: &str, value: &str) -> Result<(), ConfigError> {
        let is_fixed = Self::TABLE.iter().any(|setting| setting.name == name && !setting.is_live);
        if is_fixed || ALIASES.iter().any(|(alias, ..)| *alias == name) {
            return Err(ConfigError::Fixed(name.to_owned()));
        }
        self.set(name, name, value).map(drop)
    }

    /// Sets one of the node's own settings, or a default for topics. Returns the value as clients
    /// are shown it.
    pub(super) fn set(
        &mut self,
        name: &str,
        given_as: &str,
        value: &str,
    ) -> Result<String, ConfigError> {
        if let Some(setting) = Self::TABLE.iter().find(|setting| setting.name == name) {
            return setting.apply(self, given_as, value).map(|()| setting.spell(value));
        }
        let setting = TopicConfig::with_twin(name).ok_or_else(|| refusal(name))?;
        setting.apply(&mut TopicConfig::default(), given_as, value)?;
        self.topic_defaults.insert(setting.name.to_owned(), value.trim().to_owned());
        Ok(setting.spell(value))
    }

    /// Whether the settings can hold together.
    pub fn check(&self) -> Result<(), ConfigError> {
        if self.min_session_timeout > self.max_session_timeout {
            return Err(ConfigError::Conflict(
                "group.min.session.timeout.ms may not exceed group.max.session.timeout.ms".into(),
            ));
        }
        TopicConfig::resolve(&self.topic_defaults, &Overrides::new())?.check()?;
        GroupBounds::of(self).check_defaults(&Overrides::new())
    }

    /// Where to listen for other nodes, if anywhere.
    pub fn peer_listener(&self) -> Result<Option<HostPort>, ConfigError> {
        let conflict = |sentence: String| Err(ConfigError::Conflict(sentence));
        let given = self.peer_listener.as_ref().or(self.own_voter_address());
        if !self.first_voters.is_empty() && !self.join.is_empty() {
            conflict("--peers and --join exclude each other; give the first voters the one, and later nodes the other".into())
        } else if !self.first_voters.is_empty() && self.own_voter_address().is_none() {
            conflict(format!(
                "--peers does not list this node, whose id is {}; pass its --node-id, or --join if it is not a first voter",
                self.node_id
            ))
        } else if given.is_some_and(|given| *given == self.listener && given.port != 0) {
            conflict(format!(
                "{} cannot be for both clients and peers; give the peer address another port",
                self.listener
            ))
        } else if given.is_some() || self.join.is_empty() && self.advertised_peer_listener.is_none()
        {
            Ok(given.cloned())
        } else {
            let HostPort { host, port } = self.listener.clone();
            match port.checked_add(if port == 0 { 0 } else { PEER_PORT_DISTANCE }) {
                Some(port) => Ok(Some(HostPort { host, port })),
                None => conflict(format!(
                    "there is no port {PEER_PORT_DISTANCE} above {port} for other nodes to use; pass --peer-listen"
                )),
            }
        }
    }

    pub fn own_voter_address(&self) -> Option<&HostPort> {
        self.first_voters.iter().find(|(node, _)| *node == self.node_id).map(|(_, address)| address)
    }

    /// With whom this node founds a cluster if it has none.
    pub fn founders(&self) -> Vec<u32> {
        match &self.first_voters[..] {
            [] if self.join.is_empty() => vec![self.node_id],
            voters => voters.iter().map(|&(node, _)| node).collect(),
        }
    }

    /// For each of `shards`, in a process that may have `file_limit` descriptors.
    pub fn open_files_per_shard(&self, file_limit: usize, shards: usize) -> usize {
        self.max_open_files.unwrap_or(file_limit / 4 / shards)
    }

    pub fn connection_limit(&self, file_limit: usize, shards: usize) -> usize {
        /// A shard's ring, pipes and journal, and the files that it has in use beyond its cache.
        const OTHER_FILES: usize = 128;
        let for_storage = (self.open_files_per_shard(file_limit, shards) + OTHER_FILES) * shards;
        self.max_connections
            .unwrap_or(file_limit.saturating_sub(for_storage).max(file_limit / 8).min(MAX_INT))
    }
}
