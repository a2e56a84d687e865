//! One suite that all three drivers pass.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::future::{join, join_all};
use smallvec::smallvec;

use super::mailbox::mailbox;
use super::*;

const MOMENT: Duration = Duration::from_millis(5);

macro_rules! on_every_driver {
    ($(async fn $name:ident($directory:pat) $body:block)*) => {$(
        mod $name {
            use super::*;

            async fn story($directory: PathBuf) $body

            /// Where io_uring is forbidden this runs on epoll, as the product would.
            #[test]
            fn io_uring() {
                let directory = tempfile::tempdir().unwrap();
                block_on(DriverChoice::Auto, story(directory.path().into())).unwrap();
            }

            #[test]
            fn epoll() {
                let directory = tempfile::tempdir().unwrap();
                block_on(DriverChoice::Epoll, story(directory.path().into())).unwrap();
            }

            #[test]
            fn simulator() {
                (0..3).for_each(|seed| sim::run(seed, async |_| story("/".into()).await));
            }
        }
    )*};
}

fn pattern(length: usize) -> Bytes {
    (0..length).map(|index| (index % 251) as u8).collect()
}

async fn create(path: PathBuf) -> File {
    unblock(move |disk| disk.open(&path, Open::Create)).await.unwrap()
}

async fn connected_pair() -> (Socket, Socket) {
    let listener = Listener::bind(([127, 0, 0, 1], 0).into()).unwrap();
    let (server, client) =
        join(listener.accept(), Socket::connect(listener.address().unwrap())).await;
    (server.unwrap(), client.unwrap())
}

async fn receive_to_end(socket: Socket) -> BytesMut {
    let mut received = BytesMut::new();
    while socket.receive(&mut received, 100_000, false).await.unwrap() > 0 {}
    received
}

on_every_driver! {
    async fn timers_fire_in_order_and_never_early(_) {
        let start = now();
        let late = spawn(async { sleep(4 * MOMENT).await; now() });
        let early = spawn(async { sleep(MOMENT).await; now() });
        let (late, early) = (late.await, early.await);
        assert!(early - start >= MOMENT && late - start >= 4 * MOMENT && early <= late);
        assert_eq!(timeout_at(now() + MOMENT, std::future::pending::<()>()).await, None);
    }

    async fn a_task_that_yields_lets_timers_through(_) {
        let done = Rc::new(Cell::new(false));
        let flag = done.clone();
        let _timer = spawn(async move { sleep(MOMENT).await; flag.set(true) });
        let turns = load().turns;
        while !done.get() {
            yield_now().await;
        }
        assert!(load().turns > turns);
    }

    async fn a_file_gives_back_what_was_written(directory) {
        let file = create(directory.join("file")).await;
        let bytes = pattern(300_000);
        file.allocate(0, 1 << 20).await.unwrap();
        let chunks = bytes.chunks(100).map(|chunk| bytes.slice_ref(chunk)).collect();
        file.write(7, chunks).await.unwrap();
        file.start_writeback(0, 1 << 17).await;
file.sync().await.unwrap();
        assert_eq!(file.read(7, bytes.len()).await.unwrap(), bytes);
        assert_eq!(file.blocking_size_bytes().unwrap(), 300_007);

        let error = file.read(300_000, 8).await.unwrap_err();
        assert!(error.to_string().contains(file.path().to_str().unwrap()), "{error}");
    }

    async fn a_direct_write_is_seen_by_other_readers(directory) {
        let path = directory.join("file");
        let cached = create(path.clone()).await;
        let direct = unblock(move |disk| disk.open(&path, Open::Direct)).await.unwrap();
        let mut block = aligned_buffer(BLOCK_BYTES);
        block.extend_from_slice(&pattern(BLOCK_BYTES));
        direct.write_durably(0, smallvec![block.freeze()]).await.unwrap();
        assert_eq!(cached.read(0, BLOCK_BYTES).await.unwrap(), pattern(BLOCK_BYTES));
    }

    async fn more_operations_than_the_ring_holds_all_complete(directory) {
        let file = create(directory.join("file")).await;
        let bytes = pattern(5000);
        let write = |at: usize| file.write(at as u64, smallvec![bytes.slice(at..=at)]);
        assert!(join_all((0..5000).map(write)).await.iter().all(Result::is_ok));
        assert_eq!(file.read(0, 5000).await.unwrap(), bytes);
    }

    async fn a_lock_has_one_holder_until_its_file_is_closed(directory) {
        let (first, second) = (create(directory.join("lock")).await, create(directory.join("lock")).await);
        assert!(first.try_lock().unwrap() && !second.try_lock().unwrap());
        drop(first);
        assert!(second.try_lock().unwrap());
    }

    async fn a_stream_arrives_whole_through_a_full_socket(_) {
        let (server, client) = connected_pair().await;
        assert_eq!(server.peer_address().unwrap(), client.local_address().unwrap());
        let bytes = pattern(8 << 20);
        let chunks = smallvec![bytes.slice(..10), bytes.slice(10..)];
        let _sender = spawn(async move { server.send(chunks, false).await.unwrap() });
        sleep(MOMENT).await;
        assert!(receive_to_end(client).await == bytes);
    }

    async fn a_file_reaches_more_sockets_than_there_are_pipes(directory) {
        let file = create(directory.join("file")).await;
        let bytes = pattern(1_500_000);
        file.write(0, smallvec![bytes.clone()]).await.unwrap();
        let mut clients = Vec::new();
        for _ in 0..20 {
            let ((server, client), file) = (connected_pair().await, file.clone());
            spawn(async move {
                for _ in 0..3 {
                    server.send_file(&file, 5, 1_499_990, false).await.unwrap();
                }
            })
            .detach();
            clients.push(client);
        }
        for client in clients {
            assert!(receive_to_end(client).await == bytes[5..1_499_995].repeat(3));
        }
    }

    async fn an_abandoned_splice_leaves_nothing_for_the_next_socket(directory) {
        let file = create(directory.join("file")).await;
        file.write(0, smallvec![pattern(16 << 20)]).await.unwrap();
        let (server, _never_reads) = connected_pair().await;
        let stuck = server.send_file(&file, 0, 16 << 20, false);
        assert!(timeout_at(now() + 4 * MOMENT, stuck).await.is_none());

        let (server, client) = connected_pair().await;
        server.send_file(&file, 0, 1000, false).await.unwrap();
        drop(server);
        assert_eq!(receive_to_end(client).await, pattern(1000));
    }

    async fn a_dropped_write_keeps_its_buffer_until_it_ends(directory) {
        let file = create(directory.join("file")).await;
        let bytes = pattern(1 << 20);
        let mut write = Box::pin(file.write(0, smallvec![bytes.clone()]));
        assert!(futures_util::FutureExt::now_or_never(&mut write).is_none());
        drop(write);
        assert!(!bytes.is_unique());
        while !bytes.is_unique() {
            sleep(MOMENT).await;
        }
        assert_eq!(file.read(0, 1).await.unwrap(), bytes[..1]);
    }

    async fn a_dropped_receive_lets_its_socket_close(_) {
        let (server, client) = connected_pair().await;
        let mut buffer = BytesMut::new();
        assert!(timeout_at(now() + MOMENT, server.receive(&mut buffer, 10, true)).await.is_none());
        drop(server);
        assert!(receive_to_end(client).await.is_empty());
    }

    async fn shutting_down_ends_a_waiting_receive(_) {
        let (server, _client) = connected_pair().await;
        let receiver = spawn(receive_to_end(server.clone()));
        sleep(MOMENT).await;
        server.shut_down();
        assert!(receiver.await.is_empty());
    }

    async fn a_port_takes_one_listener_and_refuses_without_one(_) {
        let listener = Listener::bind(([127, 0, 0, 1], 0).into()).unwrap();
        let address = listener.address().unwrap();
        assert_eq!(Listener::bind(address).err().unwrap().kind(), std::io::ErrorKind::AddrInUse);
        drop(listener);
        assert!(Socket::connect(address).await.is_err());
    }

    async fn cores_exchange_messages_in_order_without_losing_a_wake_up(_) {
        let ((to_echo, mut requests), (to_us, mut replies)) = (mailbox(), mailbox());
        let echo = start_core("echo".into(), cpus().pop(), || async move {
            while let Some(number) = requests.receive().await {
                to_us.send(number);
            }
        });
        for number in (0..4000).step_by(2) {
            to_echo.send(Some(number));
            to_echo.send(Some(number + 1));
            assert_eq!([replies.receive().await, replies.receive().await], [number, number + 1]);
        }
        to_echo.send(None);
        echo.await.unwrap();
    }

    async fn a_core_that_ends_lets_go_of_its_sockets(_) {
        let (server, client) = connected_pair().await;
        let core = start_core("brief".into(), None, || async {
            spawn(receive_to_end(server)).detach();
            sleep(MOMENT).await;
        });
        core.await.unwrap();
        assert!(receive_to_end(client).await.is_empty());
    }
}

#[test]
fn a_power_cut_keeps_what_was_synced_and_may_take_the_rest() {
    let outcomes: Vec<_> = (0..40)
        .map(|seed| {
            sim::run(seed, async |world| {
                let machine = world.add_machine();
                let disk = machine.disk();
                disk.replace(Path::new("kept"), pattern(2000)).unwrap();
                disk.open(Path::new("kept"), Open::Existing)
                    .unwrap()
                    .blocking_write(2000, pattern(2000))
                    .unwrap();
                disk.overwrite(Path::new("unlisted"), "x").unwrap().blocking_sync().unwrap();
                machine.cut_power();

                let read = |name| machine.disk().read(Path::new(name), 4000).unwrap();
                let kept = read("kept").unwrap();
                assert_eq!(kept[..2000], pattern(2000));
                (kept.len(), kept[2000..] == pattern(2000), read("unlisted").is_some())
            })
        })
        .collect();
    assert!(outcomes.contains(&(2000, false, false)), "all lost");
    assert!(outcomes.contains(&(4000, true, true)), "all kept");
    assert!(outcomes.iter().any(|outcome| matches!(outcome, (4000, false, _))), "torn");
}

#[test]
fn one_seed_gives_one_history() {
    let history = |seed| {
        sim::run(seed, async |_| {
            let (server, client) = connected_pair().await;
            spawn(async move { server.send(smallvec![pattern(1 << 20)], false).await }).detach();
            receive_to_end(client).await;
            (now(), random())
        })
    };
    assert_eq!(history(1), history(1));
    assert_ne!(history(1), history(2));
}

#[test]
fn a_peer_that_half_closes_and_never_reads_does_not_make_the_ring_spin() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("file");
    let story = async {
        let file = create(path).await;
        file.write(0, smallvec![pattern(16 << 20)]).await.unwrap();
        let listener = Listener::bind(([127, 0, 0, 1], 0).into()).unwrap();
        let peer = std::net::TcpStream::connect(listener.address().unwrap()).unwrap();
        peer.shutdown(std::net::Shutdown::Write).unwrap();
        let (socket, turns) = (listener.accept().await.unwrap(), load().turns);
        assert!(
            timeout_at(now() + 40 * MOMENT, socket.send_file(&file, 0, 16 << 20, false))
                .await
                .is_none()
        );
        load().turns - turns
    };
    assert!(block_on(DriverChoice::Auto, story).unwrap() < 500);
}
