//! The real binary, on the real drivers, with a real client: librdkafka.

mod broker;
mod clients;
mod command_line;
mod crashes;
mod kafka;
