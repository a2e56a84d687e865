//! The real binary, on the real drivers, with a real client: librdkafka.

mod broker;
mod clients;
mod cluster;
mod command_line;
mod crashes;
mod kafka;
mod key_value;
mod load;
mod rebalance;
mod replication;
mod site;
