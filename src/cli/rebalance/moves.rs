//! Carries a plan out, a bounded number of partitions at a time, and shows how far it has come.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::plan::Change;
use super::{Outcome, counted, list};
use crate::client::{Layout, Reassigner};

const POLL: Duration = Duration::from_millis(200);

/// For this long, a move that does not show is put down to a node whose metadata is behind.
const DOUBT: Duration = Duration::from_secs(5);

/// The least time between two lines of progress, where there is no terminal.
const LINE_INTERVAL: Duration = Duration::from_secs(2);
const TEMPLATE: &str = "[{bar:30}] {elapsed_precise}  {msg}";

/// The layout once nothing is moving.
pub async fn wait_for_others(cluster: &mut Reassigner) -> Outcome<Layout> {
    let mut layout = cluster.layout().await?;
    if !layout.moving.is_empty() {
        let moving = counted(layout.moving.len(), "partition");
        writeln!(io::stderr(), "Waiting for the moves under way ({moving}); --cancel ends them.")?;
        let mut progress = Progress::new(layout.moving.len());
        while !layout.moving.is_empty() {
            tokio::time::sleep(POLL).await;
            layout = cluster.layout().await?;
            progress.show(layout.moving.len(), &layout);
        }
    }
    Ok(layout)
}

pub async fn carry_out(
    cluster: &mut Reassigner,
    changes: &[Change],
    at_once: usize,
    stop: &AtomicBool,
) -> Outcome {
    writeln!(io::stderr(), "After Ctrl-C no more moves start, and those under way go on.")?;
    let mut progress = Progress::new(changes.len());
    let (mut waiting, mut started, mut doubted_at) = (changes, Vec::<&Change>::new(), None);
    loop {
        let layout = cluster.layout().await?;
        started.retain(|change| !is_over(change, &layout));
        progress.show(waiting.len() + started.len(), &layout);
        if waiting.is_empty() && started.is_empty() {
            return elect_leaders(cluster, changes, &layout).await;
        }
        if stop.load(Ordering::Relaxed) {
            return Err("interrupted".into());
        }

        let (next, later) = waiting.split_at(waiting.len().min(at_once - started.len()));
        let called_off = started.iter().copied().find(|it| !layout.moving.contains(&it.partition));
        match called_off.or(next.iter().find(|change| is_outdated(change, &layout))) {
            Some(change) if doubted_at.get_or_insert_with(Instant::now).elapsed() > DOUBT => {
                let name = &change.partition;
                return Err(format!("someone else has moved {name}, or called its move off").into());
            }
            Some(_) => {}
            None => {
                let targets = next.iter().map(|it| (&it.partition, Some(&it.to[..])));
                cluster.reassign(&Vec::from_iter(targets)).await?;
                started.extend(next);
                (waiting, doubted_at) = (later, None);
            }
        }
        tokio::time::sleep(POLL).await;
    }
}

/// It has been made, or its topic has been deleted.
fn is_over(Change { partition, to, .. }: &Change, layout: &Layout) -> bool {
    !layout.moving.contains(partition)
        && layout.partitions.get(partition).is_none_or(|seats| seats.replicas == *to)
}

fn is_outdated(Change { partition, from, .. }: &Change, layout: &Layout) -> bool {
    layout.partitions.get(partition).is_some_and(|seats| seats.replicas != *from)
}

async fn elect_leaders(cluster: &mut Reassigner, changes: &[Change], layout: &Layout) -> Outcome {
    let misled = changes.iter().filter(|Change { partition, to, .. }| {
        layout.partitions.get(partition).is_some_and(|seats| seats.leader != Some(to[0]))
    });
    Ok(cluster.elect_preferred(&Vec::from_iter(misled.map(|change| &change.partition))).await?)
}

/// A bar on stderr if that is a terminal, and otherwise a line now and then.
struct Progress {
    bar: ProgressBar,
    total: usize,
    last_line: Option<(Instant, String)>,
}

impl Progress {
    fn new(total: usize) -> Self {
        let style = ProgressStyle::with_template(TEMPLATE).expect("the template is valid");
        let bar = ProgressBar::new(total as u64)
            .with_style(style.progress_chars("=> "))
            .with_finish(ProgressFinish::AndClear);
        Self { bar, total, last_line: None }
    }

    fn show(&mut self, left: usize, layout: &Layout) {
        let done = self.total.saturating_sub(left);
        let mut line = format!("{done} of {} done", counted(self.total, "partition"));
        let moving = layout.moving.iter().filter_map(|name| layout.partitions.get(name));
        let involved = moving.flat_map(|seats| &seats.replicas);
        let down: BTreeSet<_> = involved.filter(|id| !layout.nodes[id].is_live).collect();
        if !down.is_empty() {
            line += &format!("; down: node {}", list(down, " and "));
        }

        let is_due = |(at, last): &(Instant, String)| {
            *last != line && (left == 0 || at.elapsed() >= LINE_INTERVAL)
        };
        if !self.bar.is_hidden() {
            self.bar.set_position(done as u64);
            self.bar.set_message(line);
        } else if self.last_line.as_ref().is_none_or(is_due) {
            // The moves matter more than the report of them.
            let _ = writeln!(io::stderr(), "{line}");
            self.last_line = Some((Instant::now(), line));
        }
    }
}
