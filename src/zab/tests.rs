use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use bytes::Bytes;

use super::*;
use crate::runtime::{Open, sim};

const ME: Voter = Voter { node: NodeId(1), directory: Id(uuid::Uuid::max()), address: None };

async fn lead() -> Result<(Quorum<u32>, Vec<u32>), StorageError> {
    let directory = Path::new("quorum");
    if !Quorum::<u32>::exists(directory).await? {
        Quorum::<u32>::form(directory, ME).await?;
    }
    Quorum::lead(directory, &ME).await
}

/// Commits the numbers up to `end`, with a snapshot now and then.
async fn count_to(end: u32, confirmed: Arc<AtomicU32>) -> Result<(), StorageError> {
    let (mut quorum, history) = lead().await?;
    assert!(history.iter().copied().eq(0..history.len() as u32), "{history:?}");
    assert!(history.len() as u32 >= confirmed.load(Ordering::Relaxed), "a commit was lost");
    for number in history.len() as u32..end {
        quorum.commit(vec![number]).await?;
        confirmed.store(number + 1, Ordering::Relaxed);
        if number % 4 == 3 {
            quorum.snapshot((0..=number).collect()).await?;
        }
    }
    Ok(())
}

#[test]
fn a_commit_survives_a_power_cut_between_any_two_disk_operations() {
    for seed in 0..600 {
        sim::run(seed, async move |world| {
            let (machine, confirmed) = (world.add_machine(), Arc::new(AtomicU32::new(0)));
            for (end, cut) in [(10, Some(seed % 60)), (20, Some(seed / 60)), (30, None)] {
                machine.cut_power_at_disk_change(cut);
                let confirmed = confirmed.clone();
                machine.run(move || count_to(end, confirmed)).await.transpose().unwrap();
            }
            assert_eq!(confirmed.load(Ordering::Relaxed), 30);
        });
    }
}

#[test]
fn damage_to_the_last_commit_is_named_and_not_taken_for_a_torn_end() {
    sim::run(1, async |world| {
        let machine = world.add_machine();
        machine.run(|| count_to(2, Arc::default())).await.unwrap().unwrap();
        let file = machine.disk().open(Path::new("quorum/log"), Open::Existing).unwrap();
        let before_the_seal = file.blocking_size_bytes().unwrap() - 25;
        file.blocking_write(before_the_seal, Bytes::from_static(b"?")).unwrap();

        let error = machine.run(|| count_to(3, Arc::default())).await.unwrap().unwrap_err();
        assert!(error.to_string().starts_with("quorum/log is damaged"), "{error}");
    });
}

#[test]
fn a_new_epoch_begins_before_the_counter_wraps() {
    sim::run(1, async |_| {
        let (mut quorum, _) = lead().await.unwrap();
        quorum.last = Zxid(1 << 32 | 0xffff_fffe);
        assert_eq!(quorum.commit(vec![0]).await.unwrap(), Zxid(1 << 32 | 0xffff_ffff));
        assert_eq!(quorum.commit(vec![1]).await.unwrap(), Zxid(2 << 32 | 1));
        let (quorum, history) = lead().await.unwrap();
        assert_eq!((quorum.last.epoch(), history), (Epoch(3), vec![0, 1]));
    });
}
