//! The progress bar, drawn on stderr if that is a terminal.

use std::convert::Infallible;
use std::time::Duration;

use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};

use super::meter::Meter;

const STEPS: u64 = 1000;
const REDRAW: Duration = Duration::from_millis(200);
const TEMPLATE: &str = "{prefix:>10} [{bar:30}] {percent:>3}%  {msg}";

/// Follows `meter` until dropped, and then wipes the bar.
pub async fn show(label: &'static str, meter: &Meter) -> Infallible {
    let style = ProgressStyle::with_template(TEMPLATE).expect("the template is valid");
    let bar = ProgressBar::new(STEPS)
        .with_style(style.progress_chars("=> "))
        .with_prefix(label)
        .with_finish(ProgressFinish::AndClear);
    loop {
        tokio::time::sleep(REDRAW).await;
        let (now, done) = (meter.now(), meter.answered.total());
        let records = HumanCount((done.records as f64 / now.as_secs_f64()) as u64);
        let megabytes = done.bytes as f64 / now.as_secs_f64() / 1e6;
        bar.set_message(format!("{records} records/s, {megabytes:.1} MB/s"));
        bar.set_position((meter.progress(now) * STEPS as f64) as u64);
    }
}
