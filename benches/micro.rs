//! The parts of the hot path, each alone: `cargo bench`.

use std::hint::black_box;
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use criterion::{BatchSize, Criterion, Throughput, criterion_group, criterion_main};
use futures_util::future::join_all;
use ringwater::config::TopicConfig;
use ringwater::record::{Batch, BatchBuilder, Checker, Codec, Offset, Timestamp};
use ringwater::runtime::mailbox::mailbox;
use ringwater::runtime::{self, DriverChoice, Listener, Socket};
use ringwater::storage::{Index, Landmark, Log, Store};

/// Records and bytes of each, as in the workloads `tiny`, `batched` and `bulk`.
const SHAPES: [(usize, usize); 3] = [(1, 100), (145, 100), (500, 1000)];

/// Criterion takes a slow set-up for slow rounds, and then asks for too few to warm anything up.
const MIN_ROUNDS: u64 = 500;

/// Of text that compresses about as well as JSON.
fn batch((records, size_bytes): (usize, usize), codec: Codec) -> Batch {
    let (mut builder, mut rng) =
        (BatchBuilder::default().compressed(codec), fastrand::Rng::with_seed(1));
    for _ in 0..records {
        let fields = std::iter::repeat_with(|| {
            format!("\"field{}\":{},", rng.u8(..20), rng.u16(..)).into_bytes()
        });
        builder.push(
            Timestamp(1),
            None,
            Some(&fields.flatten().take(size_bytes).collect::<Vec<_>>()),
            &[],
        );
    }
    builder.build()
}

/// Times `rounds` calls of what `prepare` returns, on a core of our runtime.
fn on_a_core<R: AsyncFnMut()>(rounds: u64, prepare: impl AsyncFnOnce() -> R + 'static) -> Duration {
    let timed = async move {
        let mut round = prepare().await;
        let start = Instant::now();
        for _ in 0..rounds.max(MIN_ROUNDS) {
            round().await;
        }
        start.elapsed().mul_f64(rounds as f64 / rounds.max(MIN_ROUNDS) as f64)
    };
    runtime::block_on(DriverChoice::IoUring, timed).unwrap()
}

fn check(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("check");
    let (rules, mut checker) = (TopicConfig::default().rules(Timestamp(1)), Checker::default());
    let compressed = Codec::ALL[1..].iter().map(|&codec| (SHAPES[1], codec));
    for (shape, codec) in SHAPES.map(|shape| (shape, Codec::None)).into_iter().chain(compressed) {
        let bytes = BytesMut::from(batch(shape, codec).as_bytes());
        group.throughput(Throughput::Bytes((shape.0 * shape.1) as u64));
        group.bench_function(format!("{}x{} {codec:?}", shape.0, shape.1), |bencher| {
            bencher.iter_batched(
                || bytes.clone(),
                |mut bytes| checker.check(&mut bytes, &rules).unwrap(),
                BatchSize::PerIteration,
            );
        });
    }
}

/// The indexes of a full segment of 1 GB.
fn index(criterion: &mut Criterion) {
    const ENTRIES: u64 = 1 << 18;
    let (mut index, mut rng) = (Index::new(Offset(0)), fastrand::Rng::with_seed(1));
    for entry in 1..ENTRIES {
        index.add_batch(Landmark { last_offset: Offset(40 * entry), position: 4096 * entry });
        index.add_time((Timestamp(entry as i64), Offset(40 * entry)));
    }
    criterion.bench_function("index/by offset", |bencher| {
        bencher.iter(|| index.before_offset(Offset(rng.u64(..40 * ENTRIES))))
    });
    criterion.bench_function("index/by time", |bencher| {
        bencher.iter(|| index.before_time(Timestamp(rng.i64(0..ENTRIES as i64))))
    });
}

/// One batch to each of 16 logs, until all are written, or durable.
fn append(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("append to 16 logs");
    group
        .sample_size(10)
        .warm_up_time(Duration::from_millis(100))
        .measurement_time(Duration::from_millis(500));
    for (shape, sync) in
        [(SHAPES[0], false), (SHAPES[1], false), (SHAPES[0], true), (SHAPES[1], true)]
    {
        group.throughput(Throughput::Elements(16));
        group.bench_function(
            format!("{}x{} {}", shape.0, shape.1, if sync { "durable" } else { "written" }),
            |bencher| {
                bencher.iter_custom(|rounds| {
                    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
                    let path = directory.path().to_owned();
                    on_a_core(rounds, async move || {
                        let (store, batch) =
                            (Store::open(path).await.unwrap(), batch(shape, Codec::None));
                        let logs = join_all(
                            (0..16).map(|index| store.log("bench", index, TopicConfig::default())),
                        )
                        .await;
                        let logs: Vec<Rc<Log>> = logs.into_iter().map(Result::unwrap).collect();
                        let round = async move || {
                            let _open = &store;
                            join_all(logs.iter().map(async |log| {
                                log.append(batch.clone()).unwrap();
                                if sync { log.sync().await } else { log.flush().await }.unwrap();
                            }))
                            .await;
                        };
                        // The files and the journal are made before the clock starts.
                        for _ in 0..2 {
                            round().await;
                            runtime::sleep(Duration::from_millis(60)).await;
                        }
                        round
                    })
                });
            },
        );
    }
}

/// Messages to another core and back: one, which wakes each core, and a turn's worth.
fn mailboxes(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("mailbox round trip");
    for count in [1, 256] {
        group.throughput(Throughput::Elements(count));
        group.bench_function(count.to_string(), |bencher| {
            bencher.iter_custom(|rounds| {
                on_a_core(rounds, async move || {
                    let ((to_echo, mut requests), (to_us, mut replies)) = (mailbox(), mailbox());
                    drop(runtime::start_core(
                        "echo".into(),
                        runtime::cpus().pop(),
                        move || async move {
                            for _ in 0..rounds.max(MIN_ROUNDS) * count {
                                to_us.send(requests.receive().await);
                            }
                        },
                    ));
                    async move || {
                        (0..count).for_each(|number| to_echo.send(number));
                        for _ in 0..count {
                            black_box(replies.receive().await);
                        }
                    }
                })
            });
        });
    }
}

const CONNECTIONS: usize = 64;
const MESSAGE: &[u8] = &[7; 100];

/// A message each way on 64 connections, with both ends on one thread and a task for each end.
fn rings(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("echo over 64 connections");
    group.throughput(Throughput::Elements(CONNECTIONS as u64));
    group.bench_function("ringwater", |bencher| {
        bencher.iter_custom(|rounds| {
            runtime::block_on(DriverChoice::IoUring, echo_on_ours(rounds)).unwrap()
        })
    });
    group.bench_function("tokio-uring", |bencher| {
        bencher.iter_custom(|rounds| tokio_uring::start(echo_on_tokio_uring(rounds)))
    });
}

async fn echo_on_ours(rounds: u64) -> Duration {
    let listener = Listener::bind(([127, 0, 0, 1], 0).into()).unwrap();
    let mut ends = Vec::new();
    for _ in 0..CONNECTIONS {
        ends.extend([
            Socket::connect(listener.address().unwrap()).await.unwrap(),
            listener.accept().await.unwrap(),
        ]);
    }
    let start = Instant::now();
    let exchange = |socket: Socket| async move {
        let mut buffer = BytesMut::new();
        for _ in 0..rounds {
            socket.send([Bytes::from_static(MESSAGE)].into_iter().collect(), false).await.unwrap();
            buffer.clear();
            assert_eq!(
                socket.receive(&mut buffer, MESSAGE.len(), false).await.unwrap(),
                MESSAGE.len()
            );
        }
    };
    join_all(ends.into_iter().map(exchange).map(runtime::spawn)).await;
    start.elapsed()
}

async fn echo_on_tokio_uring(rounds: u64) -> Duration {
    use tokio_uring::net::{TcpListener, TcpStream};

    let listener = TcpListener::bind(([127, 0, 0, 1], 0).into()).unwrap();
    let mut ends = Vec::new();
    for _ in 0..CONNECTIONS {
        ends.extend([
            TcpStream::connect(listener.local_addr().unwrap()).await.unwrap(),
            listener.accept().await.unwrap().0,
        ]);
    }
    let start = Instant::now();
    let exchange = |socket: TcpStream| async move {
        socket.set_nodelay(true).unwrap();
        let mut buffer = vec![0; MESSAGE.len()];
        for _ in 0..rounds {
            socket.write_all(MESSAGE).await.0.unwrap();
            let (received, returned) = socket.read(buffer).await;
            assert_eq!(received.unwrap(), MESSAGE.len());
            buffer = returned;
        }
    };
    join_all(ends.into_iter().map(exchange).map(tokio_uring::spawn)).await;
    start.elapsed()
}

criterion_group!(benches, check, index, append, mailboxes, rings);
criterion_main!(benches);
