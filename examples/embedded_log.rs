//! The storage engine without a broker: appends its arguments to a log, and prints the whole log.
//!
//! ```text
//! cargo run --example embedded_log -- /tmp/my-log hello world
//! ```

use std::error::Error;

use ringwater::config::TopicConfig;
use ringwater::record::{BatchBuilder, Batches, Decompressor, Timestamp};
use ringwater::runtime::{self, DriverChoice};
use ringwater::storage::{Log, Store};

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let directory = arguments.next().ok_or("usage: embedded_log DIRECTORY [VALUE]...")?;

    runtime::block_on(DriverChoice::Auto, async move {
        let store = Store::open(directory).await?;
        let log = store.log("notes", 0, TopicConfig::default()).await?;

        let now = Timestamp(runtime::unix_millis());
        for value in arguments {
            log.append(
                BatchBuilder::default().push(now, None, Some(value.as_bytes()), &[]).build(),
            )?;
        }
        // One write and one sync for them all. From here on they survive a power cut.
        log.sync().await?;

        print(&log).await?;
        Ok(store.close().await?)
    })?
}

async fn print(log: &Log) -> Result<(), Box<dyn Error>> {
    let (mut next, mut decompressor) = (log.start_offset(), Decompressor::default());
    while next < log.written_offset() {
        for batch in Batches::new(&log.read(next, 1 << 20).await?) {
            let (header, batch) = batch?;
            for record in decompressor.records(batch, log.config().max_expanded_bytes)? {
                let record = record?;
                println!(
                    "{}: {:?}",
                    record.offset,
                    String::from_utf8_lossy(record.value.unwrap_or_default())
                );
            }
            next = header.end_offset();
        }
    }
    Ok(())
}
