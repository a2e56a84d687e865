//! Starting: what is chosen, and what is refused.

use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::broker::{Broker, ringwater, serve};

/// It must exit with a failure, and one line that has each of `expected`.
fn assert_refuses(mut command: Command, expected: &[&str]) {
    let output = command.output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), message.lines().count()), (Some(1), 1), "{message}");
    assert!(expected.iter().all(|part| message.contains(part)), "{message}");
}

/// Makes `io_uring_setup` fail with `errno`, as a seccomp profile, a sysctl or a limit would.
fn without_rings(mut command: Command, errno: i32) -> Command {
    let instruction = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = [
        instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        instruction(
            libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K,
            1,
            libc::SYS_io_uring_setup as u32,
        ),
        instruction(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ERRNO | errno as u32),
        instruction(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ALLOW),
    ];
    // SAFETY: The closure makes only system calls, and the program outlives the one that reads it.
    unsafe {
        command.pre_exec(move || {
            let program =
                libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
            libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
            match libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const program) {
                0 => Ok(()),
                _ => Err(std::io::Error::last_os_error()),
            }
        });
    }
    command
}

#[test]
fn without_io_uring_it_runs_on_epoll_and_says_why_unless_forced() {
    let data = tempfile::tempdir().unwrap();
    for (errno, reason) in
        [(libc::EPERM, "seccomp"), (libc::ENOMEM, "ulimit -l"), (libc::EINVAL, "older than")]
    {
        let broker = Broker::start(without_rings(serve(data.path(), &[]), errno));
        assert!(broker.greeting.contains("driver=epoll"), "{}", broker.greeting);
        assert_eq!(broker.greeting.matches(reason).count(), 1, "{}", broker.greeting);
        let mut bench = ringwater();
        bench.args(["bench", "end-to-end", "--records", "20", "-b", broker.address()]);
        assert!(without_rings(bench, errno).output().unwrap().status.success());
        assert_refuses(
            without_rings(serve(data.path(), &["--set", "io.driver=io_uring"]), errno),
            &[reason, "io.driver=auto"],
        );
    }
}

#[test]
fn there_is_one_pinned_shard_for_each_usable_core() {
    let data = tempfile::tempdir().unwrap();
    let broker = Broker::start(serve(data.path(), &[]));
    let statuses = std::fs::read_dir(format!("/proc/{}/task", broker.pid())).unwrap();
    let statuses =
        statuses.filter_map(|task| std::fs::read_to_string(task.ok()?.path().join("status")).ok());
    let mut cpus: Vec<usize> = statuses
        .filter(|status| status.starts_with("Name:\tshard-"))
        .map(|status| {
            status
                .lines()
                .find_map(|line| line.strip_prefix("Cpus_allowed_list:\t"))
                .unwrap()
                .parse()
                .unwrap()
        })
        .collect();
    cpus.sort_unstable();
    cpus.dedup();
    assert_eq!(cpus.len(), std::thread::available_parallelism().unwrap().get());
}

#[test]
fn a_bad_setting_is_refused_before_anything_is_stored() {
    let scratch = tempfile::tempdir().unwrap();
    let (data, file) = (scratch.path().join("data"), scratch.path().join("server.properties"));
    std::fs::write(&file, "# A comment\r\nlog.retention.hour=1\r\n").unwrap();
    assert_refuses(
        serve(&data, &["--config", file.to_str().unwrap()]),
        &["line 2", "did you mean log.retention.hours?"],
    );
    assert_refuses(
        serve(&data, &["--config", "missing.properties"]),
        &["cannot read missing.properties"],
    );
    assert_refuses(serve(&data, &["--set", "num.partitions"]), &["KEY=VALUE"]);
    assert_refuses(serve(&data, &["--set", "num.partitions=1\n2"]), &["a whole number"]);
    assert_refuses(serve(&data, &["--peers", "2@a:1"]), &["does not list this node"]);
    assert_refuses(serve(&data, &["--peers", "1@a:1,1@b:1"]), &["no two with the same id"]);
    assert_refuses(
        serve(&data, &["--node-id", "1", "--peers", "1@a:1", "--join", "b:1"]),
        &["exclude each other"],
    );
    assert_refuses(serve(&data, &["--join", "b:1"]), &["--join needs --node-id"]);
    assert_refuses(
        serve(&data, &["--peers", "1@a:1", "--set", "listeners=a:1"]),
        &["both clients and peers"],
    );
    assert_refuses(serve(&data, &["--join", "0.0.0.0:1"]), &["that other nodes can reach"]);
    assert_refuses(serve(&data, &["--shards", "0"]), &["num.shards", "from 1"]);
    assert_refuses(
        serve(&data, &["--set", "sasl.enabled.mechanisms=PLAIN"]),
        &["asks for security"],
    );
    assert_refuses(serve(&data, &["--set", "listeners=SSL://127.0.0.1:0"]), &["no TLS or SASL"]);
    let mut from_environment = serve(&data, &[]);
    from_environment.env("RINGWATER_NUM_PARTITION", "3");
    assert_refuses(from_environment, &["RINGWATER_NUM_PARTITION", "did you mean num.partitions?"]);
    assert!(!data.exists());
}

#[test]
fn a_port_or_a_directory_that_is_in_use_is_refused() {
    let (first, second) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let broker = Broker::start(serve(first.path(), &[]));
    let same_port = format!("listeners={}", broker.address());
    assert_refuses(
        serve(second.path(), &["--set", &same_port]),
        &[broker.address(), "already in use", "--listen"],
    );
    assert_refuses(
        serve(first.path(), &[]),
        &["is locked by another process", "choose another directory"],
    );
}

#[test]
fn a_directory_that_is_not_this_nodes_is_refused() {
    let data = tempfile::tempdir().unwrap();
    std::fs::create_dir(data.path().join("photos-2026")).unwrap();
    assert_refuses(serve(data.path(), &[]), &["photos-2026", "not Ringwater's"]);
    std::fs::remove_dir(data.path().join("photos-2026")).unwrap();

    Broker::start(serve(data.path(), &[])).stop();
    assert_refuses(serve(data.path(), &["--node-id", "2"]), &["belongs to node 1", "--node-id 1"]);
    std::fs::write(data.path().join("ringwater.properties"), "format.version=2\n").unwrap();
    assert_refuses(serve(data.path(), &[]), &["format version 2", "run a newer Ringwater"]);
}

#[test]
fn the_settings_page_lists_what_the_code_declares() {
    assert_page_ends_with("settings", "## Node settings", &ringwater::config::reference_page());
}

#[test]
fn the_compatibility_page_lists_the_apis_that_are_served() {
    assert_page_ends_with("compatibility", "| API | Key |", &ringwater::node::api_table());
}

/// The `generated` text begins with `marker`. With `UPDATE_DOCS=1`, it is written instead.
fn assert_page_ends_with(name: &str, marker: &str, generated: &str) {
    let path = format!("{}/docs/{name}.md", env!("CARGO_MANIFEST_DIR"));
    let page = std::fs::read_to_string(&path).unwrap();
    let current = page.split(marker).next().unwrap().to_owned() + generated;
    if std::env::var_os("UPDATE_DOCS").is_some() {
        return std::fs::write(path, current).unwrap();
    }
    assert!(
        page == current,
        "docs/{name}.md is out of date; run UPDATE_DOCS=1 cargo test {name}_page"
    );
}
